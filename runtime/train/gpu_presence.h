#pragma once

#include <filesystem>

namespace backstay::train {

// How many NVIDIA GPUs the machine has that CUDA_VISIBLE_DEVICES doesn't hide, usable or not. It
// looks at the driver's device files, so it starts nothing that a fork would break.
int count_gpus(const std::filesystem::path& devices = "/dev");

}  // namespace backstay::train
