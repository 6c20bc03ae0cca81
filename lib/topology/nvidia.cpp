// The few types and values below are part of NVIDIA's stable ABI, and are spelled out so that
// building needs no toolkit. The tests' stand-in drivers are compiled against the real headers.
#include "topology/nvidia.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "topology/library.hpp"
#include "topology/probe.hpp"
#include "topology/sysfs.hpp"

namespace launch::topology {
namespace {

constexpr int kNvmlNoPermission = 4;
constexpr int kNvmlDriverNotLoaded = 9;
constexpr int kCudaStubLibrary = 34;
constexpr int kCudaNoDevice = 100;
constexpr int kCudaPciBus = 33;
constexpr int kCudaPciDevice = 34;
constexpr int kCudaPciDomain = 50;

using Text = std::array<char, 96>;  // the longest name or UUID

struct PciInfo {
  std::array<char, 16> legacy_id;
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned device_id;
  unsigned subsystem_id;
  std::array<char, 32> id;
};

class Nvml {
 public:
  using Device = void*;

  explicit Nvml(const Library& library) : library_(library) {}

  void check(int status) const {
    if (status == 0) return;
    throw launcher_error("NVML says '{}'",
                         library_.function<const char*(int)>("nvmlErrorString")(status));
  }

  Gpu describe(Device device) const {
    PciInfo pci{};
    check(library_.call("nvmlDeviceGetPciInfo_v3", device, &pci));
    Gpu gpu{.uuid = text("nvmlDeviceGetUUID", device),
            .model = text("nvmlDeviceGetName", device),
            .pci = pci_address(pci.domain, pci.bus, pci.device, 0),
            .mig = is_split(device)};
    if (gpu.mig) gpu.instances = instances(device);
    return gpu;
  }

 private:
  std::string text(const char* getter, Device device) const {
    Text buffer{};
    check(library_.call(getter, device, buffer.data(), static_cast<unsigned>(buffer.size())));
    return buffer.data();
  }

  // Old drivers lack the call, and GPUs without MIG fail it.
  bool is_split(Device device) const {
    unsigned current = 0;
    unsigned pending = 0;
    return library_.has("nvmlDeviceGetMigMode") &&
           library_.call("nvmlDeviceGetMigMode", device, &current, &pending) == 0 && current != 0;
  }

  std::vector<std::string> instances(Device device) const {
    unsigned slots = 0;
    check(library_.call("nvmlDeviceGetMaxMigDeviceCount", device, &slots));
    std::vector<std::string> uuids;
    for (unsigned slot = 0; slot < slots; ++slot) {
      Device instance = nullptr;
      // A slot may be empty, or another user's.
      if (library_.call("nvmlDeviceGetMigDeviceHandleByIndex", device, slot, &instance) == 0) {
        uuids.push_back(text("nvmlDeviceGetUUID", instance));
      }
    }
    return uuids;
  }

  const Library& library_;
};

void check_cuda(const Library& cuda, int status) {
  if (status == 0) return;
  const char* text = nullptr;
  cuda.call("cuGetErrorString", status, &text);
  throw launcher_error("CUDA says '{}'", text != nullptr ? text : std::to_string(status));
}

Gpu describe_with_cuda(const Library& cuda, int index) {
  int device = 0;
  check_cuda(cuda, cuda.call("cuDeviceGet", &device, index));
  const auto attribute = [&](int which) {
    int value = 0;
    check_cuda(cuda, cuda.call("cuDeviceGetAttribute", &value, which, device));
    return static_cast<unsigned>(value);
  };
  std::array<unsigned char, 16> bytes{};
  check_cuda(cuda, cuda.call("cuDeviceGetUuid", bytes.data(), device));
  std::string uuid = "GPU";
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const bool dash = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    uuid += sformat("{}{:02x}", dash ? "-" : "", bytes[i]);
  }
  return {.uuid = uuid,
          .pci = pci_address(attribute(kCudaPciDomain), attribute(kCudaPciBus),
                             attribute(kCudaPciDevice), 0)};
}

}  // namespace

std::optional<std::vector<Gpu>> list_with_nvml() {
  const Library library(kNvmlLibrary);
  if (!library) return std::nullopt;
  const Nvml nvml(library);
  const int started = library.call("nvmlInit_v2");
  if (started == kNvmlDriverNotLoaded) return std::nullopt;
  nvml.check(started);
  unsigned count = 0;
  nvml.check(library.call("nvmlDeviceGetCount_v2", &count));
  std::vector<Gpu> gpus;
  for (unsigned index = 0; index < count; ++index) {
    Nvml::Device device = nullptr;
    const int status = library.call("nvmlDeviceGetHandleByIndex_v2", index, &device);
    if (status == kNvmlNoPermission) continue;  // CUDA does not number it either
    nvml.check(status);
    gpus.push_back(nvml.describe(device));
  }
  std::sort(gpus.begin(), gpus.end(), [](const Gpu& a, const Gpu& b) { return a.pci < b.pci; });
  return gpus;
}

std::optional<std::vector<Gpu>> list_with_cuda(const Environment& env) {
  export_variables(env, {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"});
  const Library cuda("libcuda.so.1");
  if (!cuda) return std::nullopt;
  const int started = cuda.call("cuInit", 0U);
  if (started == kCudaStubLibrary || started == kCudaNoDevice) return std::nullopt;
  check_cuda(cuda, started);
  int count = 0;
  check_cuda(cuda, cuda.call("cuDeviceGetCount", &count));
  std::vector<Gpu> gpus;
  for (int index = 0; index < count; ++index) gpus.push_back(describe_with_cuda(cuda, index));
  return gpus;
}

}  // namespace launch::topology
