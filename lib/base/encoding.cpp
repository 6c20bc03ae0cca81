#include "base/encoding.hpp"

#include <boost/uuid/uuid.hpp>
#include <boost/uuid/uuid_io.hpp>

namespace launch {

std::string format_uuid(std::string_view bytes) {
  boost::uuids::uuid uuid{};
  bytes.copy(reinterpret_cast<char*>(uuid.begin()), uuid.size());
  return to_string(uuid);
}

}  // namespace launch
