#pragma once

#include <array>

#include "topology/library.hpp"

// What we use of NVIDIA's stable ABI, spelled out so that building needs no toolkit. Where there is
// one, nvidia_abi_check.cpp compares each line with its headers, so a new line needs a check there.

namespace launch::topology::nvml {

constexpr int kSuccess = 0;
constexpr int kNoPermission = 4;
constexpr int kDriverNotLoaded = 9;

using Device = struct OpaqueDevice*;
using Text = std::array<char, 96>;  ///< holds the longest name or UUID

struct PciInfo {
  std::array<char, 16> legacy_id;
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned device_id;
  unsigned subsystem_id;
  std::array<char, 32> id;
};

using TextGetter = Symbol<int(Device, char*, unsigned)>;

constexpr Symbol<int()> kInit{"nvmlInit_v2"};
constexpr Symbol<const char*(int)> kErrorString{"nvmlErrorString"};
constexpr Symbol<int(unsigned*)> kGetCount{"nvmlDeviceGetCount_v2"};
constexpr Symbol<int(unsigned, Device*)> kGetDevice{"nvmlDeviceGetHandleByIndex_v2"};
constexpr Symbol<int(Device, PciInfo*)> kGetPciInfo{"nvmlDeviceGetPciInfo_v3"};
constexpr TextGetter kGetUuid{"nvmlDeviceGetUUID"};
constexpr TextGetter kGetName{"nvmlDeviceGetName"};
constexpr Symbol<int(Device, unsigned*, unsigned*)> kGetMigMode{"nvmlDeviceGetMigMode"};
constexpr Symbol<int(Device, unsigned*)> kGetMigSlots{"nvmlDeviceGetMaxMigDeviceCount"};
constexpr Symbol<int(Device, unsigned, Device*)> kGetMigDevice{
    "nvmlDeviceGetMigDeviceHandleByIndex"};

}  // namespace launch::topology::nvml

namespace launch::topology::cuda {

constexpr int kSuccess = 0;
constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;

constexpr int kPciBus = 33;
constexpr int kPciDevice = 34;
constexpr int kPciDomain = 50;

using Device = int;
using Uuid = std::array<char, 16>;

constexpr Symbol<int(unsigned)> kInit{"cuInit"};
constexpr Symbol<int(int, const char**)> kErrorString{"cuGetErrorString"};
constexpr Symbol<int(int*)> kGetCount{"cuDeviceGetCount"};
constexpr Symbol<int(Device*, int)> kGetDevice{"cuDeviceGet"};
constexpr Symbol<int(int*, int, Device)> kGetAttribute{"cuDeviceGetAttribute"};
constexpr Symbol<int(Uuid*, Device)> kGetUuid{"cuDeviceGetUuid"};

}  // namespace launch::topology::cuda
