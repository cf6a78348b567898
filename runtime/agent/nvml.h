#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"

namespace backstay::agent {

// The fatal errors of the GPUs that CUDA_VISIBLE_DEVICES leaves visible, from the driver's
// libnvidia-ml.so.1. It takes none of a GPU's memory. One thread uses it.
class Nvml {
 public:
  struct Fault {
    // Its place among the visible GPUs.
    int gpu = 0;
    std::string cause;
  };

  // Throws if the library is missing or reports no errors for these GPUs.
  Nvml();
  ~Nvml();

  int visible() const;
  // Waits for one event, which may be harmless.
  std::vector<Fault> wait(Seconds patience);

 private:
  class Session;
  std::unique_ptr<Session> session_;
};

}  // namespace backstay::agent
