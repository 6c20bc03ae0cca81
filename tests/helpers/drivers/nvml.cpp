// A stand-in for libnvidia-ml. MIG instances sit in every other slot, since real ones leave gaps.
#include <nvml.h>

#include <cstdio>
#include <deque>

#include "script.hpp"

struct nvmlDevice_st {
  stand_in::Gpu gpu;
};

namespace {

std::vector<stand_in::Gpu> gpus;
std::deque<nvmlDevice_st> handles;
bool started = false;

nvmlReturn_t copy(const std::string& text, char* buffer, unsigned size, unsigned advised) {
  if (size < advised) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::snprintf(buffer, size, "%s", text.c_str());
  return NVML_SUCCESS;
}

}  // namespace

nvmlReturn_t nvmlInit_v2() {
  const auto status = static_cast<nvmlReturn_t>(stand_in::start("nvmlInit_v2"));
  gpus = stand_in::read_gpus();
  started = status == NVML_SUCCESS;
  return status;
}

const char* nvmlErrorString(nvmlReturn_t result) {
  return result == NVML_ERROR_LIB_RM_VERSION_MISMATCH ? "version mismatch" : "unknown error";
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* deviceCount) {
  *deviceCount = gpus.size();
  return started ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  if (index >= gpus.size()) return NVML_ERROR_INVALID_ARGUMENT;
  if (gpus[index].instances < 0) return NVML_ERROR_NO_PERMISSION;
  *device = &handles.emplace_back(nvmlDevice_st{gpus[index]});
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  return copy(device->gpu.uuid, uuid, length, NVML_DEVICE_UUID_V2_BUFFER_SIZE);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  return copy(device->gpu.model, name, length, NVML_DEVICE_NAME_V2_BUFFER_SIZE);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  static_assert(sizeof(nvmlPciInfo_t) == 68, "lib/topology/nvidia.cpp has a copy of this type");
  *pci = {};
  pci->bus = device->gpu.bus;
  pci->pciDeviceId = 0x233010de;
  std::snprintf(pci->busId, sizeof(pci->busId), NVML_DEVICE_PCI_BUS_ID_FMT,
                NVML_DEVICE_PCI_BUS_ID_FMT_ARGS(pci));
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* currentMode,
                                  unsigned* pendingMode) {
  if (device->gpu.instances == 0) return NVML_ERROR_NOT_SUPPORTED;
  *currentMode = *pendingMode = NVML_DEVICE_MIG_ENABLE;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t /*device*/, unsigned* count) {
  *count = 7;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t* migDevice) {
  if (index % 2 != 0 || static_cast<int>(index / 2) >= device->gpu.instances) {
    return NVML_ERROR_NOT_FOUND;
  }
  auto instance = device->gpu;
  instance.uuid = "MIG-" + std::to_string(index / 2) + instance.uuid.substr(5);
  *migDevice = &handles.emplace_back(nvmlDevice_st{instance});
  return NVML_SUCCESS;
}
