#include "runtime/agent/nvml.h"

#include <dlfcn.h>
#include <nvml.h>

#include <algorithm>
#include <array>
#include <optional>
#include <thread>

#include "base/error.h"
#include "base/visible_gpus.h"

// The library's function of this name, with the type that the header gives it.
#define NVML(name) reinterpret_cast<decltype(&(name))>(find(#name))

namespace backstay::agent {
namespace {

constexpr auto kWatched = nvmlEventTypeXidCriticalError | nvmlEventTypeDoubleBitEccError;
// After these, NVIDIA's catalogue has the GPU reset or the node taken out of service.
constexpr std::array kFatalXids = {48, 62, 64, 74, 79, 95, 109, 119, 120, 140, 143};

void* find(const char* name) {
  // Never closed: it may leave threads behind.
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  void* const function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr) {
    throw Error("cannot load {} from libnvidia-ml.so.1", name);
  }
  return function;
}

void check(nvmlReturn_t status, const char* action) {
  if (status != NVML_SUCCESS) {
    throw Error("NVML cannot {}: {}", action, NVML(nvmlErrorString)(status));
  }
}

struct Gpu {
  nvmlDevice_t handle = nullptr;
  std::string number;
  std::string uuid;
};

// Without those that a cgroup denies us, which CUDA doesn't count either.
std::vector<Gpu> accessible_gpus() {
  unsigned count = 0;
  check(NVML(nvmlDeviceGetCount_v2)(&count), "count the GPUs");
  std::vector<Gpu> gpus;
  for (unsigned index = 0; index < count; ++index) {
    nvmlDevice_t handle = nullptr;
    std::array<char, NVML_DEVICE_UUID_V2_BUFFER_SIZE> uuid = {};
    if (NVML(nvmlDeviceGetHandleByIndex_v2)(index, &handle) == NVML_SUCCESS) {
      check(NVML(nvmlDeviceGetUUID)(handle, uuid.data(), uuid.size()), "name a GPU");
      gpus.push_back({handle, std::to_string(gpus.size()), uuid.data()});
    }
  }
  return gpus;
}

// As for CUDA, an entry is a number or the start of a UUID, and the first bad one ends the list.
std::vector<Gpu> visible_among(std::vector<Gpu> gpus) {
  const auto entries = visible_gpus();
  if (!entries) {
    return gpus;
  }
  std::vector<Gpu> visible;
  for (const std::string& entry : *entries) {
    const auto found = std::ranges::find_if(
        gpus, [&](const Gpu& gpu) { return gpu.number == entry || gpu.uuid.starts_with(entry); });
    if (found == gpus.end()) {
      break;
    }
    visible.push_back(*found);
  }
  return visible;
}

std::optional<std::string> fatal_cause(const nvmlEventData_t& event) {
  if (event.eventType == nvmlEventTypeDoubleBitEccError) {
    return "an uncorrectable ECC error";
  }
  if (std::ranges::count(kFatalXids, static_cast<int>(event.eventData)) > 0) {
    return fmt::format("Xid {}", event.eventData);
  }
  return std::nullopt;
}

}  // namespace

class Nvml::Session {
 public:
  Session() { check(NVML(nvmlInit_v2)(), "start"); }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    if (events != nullptr) {
      free_events_(events);
    }
    shut_down_();
  }

  std::vector<Gpu> gpus;
  nvmlEventSet_t events = nullptr;

 private:
  decltype(&nvmlEventSetFree) free_events_ = NVML(nvmlEventSetFree);
  decltype(&nvmlShutdown) shut_down_ = NVML(nvmlShutdown);
};

Nvml::Nvml() : session_(std::make_unique<Session>()) {
  session_->gpus = visible_among(accessible_gpus());
  if (session_->gpus.empty()) {
    throw Error("NVML has none of the visible GPUs");
  }
  check(NVML(nvmlEventSetCreate)(&session_->events), "listen for errors");
  for (const Gpu& gpu : session_->gpus) {
    unsigned long long supported = 0;
    check(NVML(nvmlDeviceGetSupportedEventTypes)(gpu.handle, &supported), "list a GPU's errors");
    check(NVML(nvmlDeviceRegisterEvents)(gpu.handle, supported & kWatched, session_->events),
          "listen for a GPU's errors");
  }
}

Nvml::~Nvml() = default;

int Nvml::visible() const {
  return static_cast<int>(session_->gpus.size());
}

std::vector<Nvml::Fault> Nvml::wait(Seconds patience) {
  nvmlEventData_t event = {};
  const nvmlReturn_t status = NVML(nvmlEventSetWait_v2)(
      session_->events, &event, static_cast<unsigned>(patience.count() * 1000));
  std::vector<Fault> faults;
  for (int gpu = 0; gpu < visible(); ++gpu) {
    nvmlDevice_t handle = session_->gpus[gpu].handle;
    unsigned long long unused = 0;
    if (status == NVML_SUCCESS && event.device == handle && fatal_cause(event)) {
      faults.push_back({gpu, *fatal_cause(event)});
    } else if (status == NVML_ERROR_GPU_IS_LOST &&
               NVML(nvmlDeviceGetSupportedEventTypes)(handle, &unused) == NVML_ERROR_GPU_IS_LOST) {
      faults.push_back({gpu, "a fall off the bus"});
    }
  }
  if (status != NVML_SUCCESS && status != NVML_ERROR_TIMEOUT) {
    // A wait that fails does so at once.
    std::this_thread::sleep_for(patience);
  }
  return faults;
}

}  // namespace backstay::agent
