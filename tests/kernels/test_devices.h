#pragma once

#include <memory>
#include <string>

#include "kernels/device.h"

namespace backstay::kernels {

// Opens "cpu", "cuda", "emulated" (the CUDA kernels' source on the CPU), or "lagging" with an
// optional seed after it, as in "lagging7".
std::unique_ptr<Device> open_test_device(const std::string& name, int index = 0);

// Why this machine hasn't `count` such devices. Empty if it has.
std::string why_absent(const std::string& name, int count = 1);

}  // namespace backstay::kernels
