#pragma once

#include <memory>

#include "kernels/device.h"

namespace backstay::kernels::cpu {

// The host's processors, through as many OpenMP threads as the calling thread is set to use.
// Results don't depend on that number. Any host memory serves as its memory. Its streams of normal
// urgency run work before they return, and the urgent ones are queues.
std::unique_ptr<Device> create_device();

}  // namespace backstay::kernels::cpu
