#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace backstay::agent {

// What NVML has to say at this moment against the visible GPUs. Throws Error if it can't be used.
std::vector<std::string> present_gpu_faults();

// Listens to NVML, on a thread of its own, for errors after which a GPU needs a reset. Errors that
// only end one process are left to the ranks' own deaths. If NVML can't be used, it says so once
// and reports nothing. Thread-safe.
class GpuHealth {
 public:
  GpuHealth();

  // What is wrong with the GPU that a rank::gpu_index() names, if anything.
  std::optional<std::string> fault(int gpu_index) const;

 private:
  void watch(const std::stop_token& stop);

  mutable std::mutex mutex_;
  int visible_ = 0;
  // By place among the visible GPUs.
  std::map<int, std::string> faults_;
  std::jthread thread_;
};

}  // namespace backstay::agent
