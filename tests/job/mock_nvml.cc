// Stands in for libnvidia-ml.so.1, with four GPUs named GPU-0a to GPU-3a. Every process that loads
// it reads events from the file `nvml-events` in its working folder, one a line: "GPU xid NUMBER",
// "GPU ecc 0" or "GPU lost 0".

#include <nvml.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <string>
#include <thread>

struct nvmlDevice_st {
  unsigned long long registered = 0;
  bool lost = false;
};

namespace {

std::array<nvmlDevice_st, 4> gpus;
std::streampos consumed;

}  // namespace

nvmlReturn_t nvmlInit_v2() {
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown() {
  return NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t /*result*/) {
  return "mock error";
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = gpus.size();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  *device = &gpus.at(index);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  std::snprintf(uuid, length, "GPU-%tda", device - gpus.data());
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long* types) {
  *types = nvmlEventTypeAll;
  return device->lost ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  *set = reinterpret_cast<nvmlEventSet_t>(&gpus);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t /*set*/) {
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t /*set*/) {
  device->registered |= types;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t /*set*/, nvmlEventData_t* data,
                                 unsigned milliseconds) {
  std::ifstream file("nvml-events");
  file.seekg(consumed);
  std::string kind;
  for (int gpu = 0; file >> gpu >> kind >> data->eventData;) {
    consumed = file.tellg();
    data->device = &gpus.at(gpu);
    data->eventType =
        kind == "ecc" ? nvmlEventTypeDoubleBitEccError : nvmlEventTypeXidCriticalError;
    data->device->lost |= kind == "lost";
    if ((data->device->registered & data->eventType) != 0) {
      return kind == "lost" ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
    }
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  return NVML_ERROR_TIMEOUT;
}
