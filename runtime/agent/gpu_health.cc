#include "runtime/agent/gpu_health.h"

#include "base/error.h"
#include "base/log.h"

#ifdef BACKSTAY_CUDA
#include "runtime/agent/nvml.h"
#endif

namespace backstay::agent {

std::vector<std::string> present_gpu_faults() {
#ifdef BACKSTAY_CUDA
  std::vector<std::string> faults;
  for (const Nvml::Fault& fault : Nvml().wait(Seconds(0.1))) {
    faults.push_back(fmt::format("GPU {} is lost to {}", fault.gpu, fault.cause));
  }
  return faults;
#else
  throw Error("this build has no CUDA back end");
#endif
}

GpuHealth::GpuHealth()
    : thread_([this](const std::stop_token& stop) {
        try {
          watch(stop);
        } catch (const Error& error) {
          log_warning(fmt::format("the GPUs' health is not watched: {}", error.what()));
        }
      }) {}

std::optional<std::string> GpuHealth::fault(int gpu_index) const {
  const std::scoped_lock lock(mutex_);
  const auto found = faults_.empty() ? faults_.end() : faults_.find(gpu_index % visible_);
  return found == faults_.end() ? std::nullopt : std::optional(found->second);
}

void GpuHealth::watch([[maybe_unused]] const std::stop_token& stop) {
#ifdef BACKSTAY_CUDA
  Nvml nvml;
  while (!stop.stop_requested()) {
    for (const Nvml::Fault& fault : nvml.wait(Seconds(0.1))) {
      const std::scoped_lock lock(mutex_);
      visible_ = nvml.visible();
      faults_.emplace(fault.gpu, fmt::format("lost GPU {} to {}", fault.gpu, fault.cause));
    }
  }
#else
  throw Error("this build has no CUDA back end");
#endif
}

}  // namespace backstay::agent
