#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "runtime/report/sidecar.h"

namespace backstay::report {

// Adds steps, saves and recoveries to a file in Chrome's trace format, which Perfetto opens. It is
// whole JSON after every event. Of each tier's saves, it takes the first at or after each multiple
// of `save_interval` steps.
std::unique_ptr<Sink> write_trace(std::filesystem::path path, std::int64_t save_interval);

}  // namespace backstay::report
