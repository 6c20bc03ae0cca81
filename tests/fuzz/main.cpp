#include <cstdint>
#include <cstdlib>

#include "targets.hpp"

// One program serves all targets, which spares linking each.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const char* const name = std::getenv("LAUNCH_FUZZ_TARGET");
  static const auto target = launch::fuzz::targets().at(name != nullptr ? name : "argv");
  launch::fuzz::feed(target, {reinterpret_cast<const char*>(data), size});
  return 0;
}
