#include "base/format.hpp"

#include <fmt/format.h>

namespace launch {

std::string vsformat(fmt::string_view pattern, fmt::format_args args) {
  return fmt::vformat(pattern, args);
}

std::string_view version() {
  return LAUNCH_VERSION;
}

}  // namespace launch
