// Compares nvidia_abi.hpp with NVIDIA's own headers. It is compiled only where they are found, and
// adds nothing to the program. A toolkit may come without nvml.h, or be too old for our calls.
#include <cstddef>
#include <string_view>
#include <type_traits>

#include "topology/nvidia_abi.hpp"

#if __has_include(<cuda.h>)
#include <cuda.h>
#endif
#if __has_include(<nvml.h>)
#include <nvml.h>
#endif

namespace launch::topology {
namespace {

// The type that we write for one of NVIDIA's.
template <typename Theirs>
struct Retyped : std::type_identity<Theirs> {};

template <typename Theirs>
using Ours = typename Retyped<Theirs>::type;

template <typename Enum>
  requires(std::is_enum_v<Enum> && sizeof(Enum) == sizeof(int))
struct Retyped<Enum> : std::type_identity<int> {};

template <typename Pointee>
struct Retyped<Pointee*> : std::type_identity<Ours<Pointee>*> {};

template <typename Element, std::size_t Size>
struct Retyped<Element[Size]> : std::type_identity<std::array<Element, Size>> {};

template <typename Result, typename... Parameters>
struct Retyped<Result(Parameters...)> : std::type_identity<Ours<Result>(Ours<Parameters>...)> {};

#define CHECK_FUNCTION(ours, theirs)                       \
  static_assert(std::string_view((ours).name) == #theirs); \
  static_assert(std::is_same_v<decltype(ours), const Symbol<Ours<decltype(theirs)>>>)

#if defined(NVML_API_VERSION) && NVML_API_VERSION >= 11

template <>
struct Retyped<nvmlDevice_t> : std::type_identity<nvml::Device> {};
template <>
struct Retyped<nvmlPciInfo_t> : std::type_identity<nvml::PciInfo> {};

static_assert(nvml::kSuccess == NVML_SUCCESS);
static_assert(nvml::kNoPermission == NVML_ERROR_NO_PERMISSION);
static_assert(nvml::kDriverNotLoaded == NVML_ERROR_DRIVER_NOT_LOADED);

static_assert(sizeof(nvml::Device) == sizeof(nvmlDevice_t));
static_assert(sizeof(nvml::Text) >= NVML_DEVICE_NAME_V2_BUFFER_SIZE);
static_assert(sizeof(nvml::Text) >= NVML_DEVICE_UUID_V2_BUFFER_SIZE);

#define CHECK_PCI_FIELD(ours, theirs)                                              \
  static_assert(offsetof(nvml::PciInfo, ours) == offsetof(nvmlPciInfo_t, theirs)); \
  static_assert(                                                                   \
      std::is_same_v<decltype(nvml::PciInfo::ours), Ours<decltype(nvmlPciInfo_t::theirs)>>)

static_assert(sizeof(nvml::PciInfo) == sizeof(nvmlPciInfo_t));
CHECK_PCI_FIELD(legacy_id, busIdLegacy);
CHECK_PCI_FIELD(domain, domain);
CHECK_PCI_FIELD(bus, bus);
CHECK_PCI_FIELD(device, device);
CHECK_PCI_FIELD(device_id, pciDeviceId);
CHECK_PCI_FIELD(subsystem_id, pciSubSystemId);
CHECK_PCI_FIELD(id, busId);

CHECK_FUNCTION(nvml::kInit, nvmlInit_v2);
CHECK_FUNCTION(nvml::kErrorString, nvmlErrorString);
CHECK_FUNCTION(nvml::kGetCount, nvmlDeviceGetCount_v2);
CHECK_FUNCTION(nvml::kGetDevice, nvmlDeviceGetHandleByIndex_v2);
CHECK_FUNCTION(nvml::kGetPciInfo, nvmlDeviceGetPciInfo_v3);
CHECK_FUNCTION(nvml::kGetUuid, nvmlDeviceGetUUID);
CHECK_FUNCTION(nvml::kGetName, nvmlDeviceGetName);
CHECK_FUNCTION(nvml::kGetMigMode, nvmlDeviceGetMigMode);
CHECK_FUNCTION(nvml::kGetMigSlots, nvmlDeviceGetMaxMigDeviceCount);
CHECK_FUNCTION(nvml::kGetMigDevice, nvmlDeviceGetMigDeviceHandleByIndex);

#endif

#if defined(CUDA_VERSION) && CUDA_VERSION >= 11010

template <>
struct Retyped<CUuuid> : std::type_identity<cuda::Uuid> {};

static_assert(cuda::kSuccess == CUDA_SUCCESS);
static_assert(cuda::kStubLibrary == CUDA_ERROR_STUB_LIBRARY);
static_assert(cuda::kNoDevice == CUDA_ERROR_NO_DEVICE);
static_assert(cuda::kPciBus == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID);
static_assert(cuda::kPciDevice == CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID);
static_assert(cuda::kPciDomain == CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID);

static_assert(sizeof(cuda::Uuid) == sizeof(CUuuid));
static_assert(std::is_same_v<cuda::Uuid, Ours<decltype(CUuuid::bytes)>>);

CHECK_FUNCTION(cuda::kInit, cuInit);
CHECK_FUNCTION(cuda::kErrorString, cuGetErrorString);
CHECK_FUNCTION(cuda::kGetCount, cuDeviceGetCount);
CHECK_FUNCTION(cuda::kGetDevice, cuDeviceGet);
CHECK_FUNCTION(cuda::kGetAttribute, cuDeviceGetAttribute);
// CUDA 13's header maps this name to its _v2, which has the same signature.
CHECK_FUNCTION(cuda::kGetUuid, cuDeviceGetUuid);

#endif

}  // namespace
}  // namespace launch::topology
