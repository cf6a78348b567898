#pragma once

#include <filesystem>

namespace backstay::train {

// Whether the machine has an NVIDIA GPU that CUDA_VISIBLE_DEVICES doesn't hide, usable or not. It
// looks at the driver's device files, so it starts nothing that a fork would break.
bool has_gpu(const std::filesystem::path& devices = "/dev");

}  // namespace backstay::train
