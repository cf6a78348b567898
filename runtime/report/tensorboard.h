#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "runtime/report/sidecar.h"

namespace backstay::report {

// Writes each step's scalars to a new event file in the folder. When steps are redone, it tells
// readers to forget their earlier values. `tokens_per_step` is 0 if it isn't known.
std::unique_ptr<Sink> write_tensorboard(std::filesystem::path folder, std::int64_t tokens_per_step);

}  // namespace backstay::report
