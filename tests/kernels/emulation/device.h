#pragma once

#include <memory>

#include "kernels/device.h"

namespace backstay::kernels {

// Runs the CUDA kernels' source on the CPU. What a GPU gets from NVIDIA's libraries comes from the
// CPU's device. One thread in the process may use it.
std::unique_ptr<Device> create_emulated_device();

}  // namespace backstay::kernels
