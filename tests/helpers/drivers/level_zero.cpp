// A stand-in for Intel's Level Zero loader: one driver, with the devices of ZE_AFFINITY_MASK.
#include <algorithm>
#include <cstdint>

#include "script.hpp"

extern "C" {

int zeInit(std::uint32_t /*flags*/) {
  return stand_in::start("zeInit");
}

int zeDriverGet(std::uint32_t* count, void** drivers) {
  *count = 1;
  if (drivers != nullptr) drivers[0] = count;
  return 0;
}

int zeDeviceGet(void* /*driver*/, std::uint32_t* count, void** /*devices*/) {
  const std::string mask = stand_in::variable("ZE_AFFINITY_MASK");
  *count = mask.empty() ? 0 : std::count(mask.begin(), mask.end(), ',') + 1;
  return 0;
}
}
