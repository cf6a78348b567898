#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "runtime/report/event.h"

namespace backstay::report {

// Gives `take` each event of a log, with its Unix time. Returns how many lines it passed over as
// no event, such as one that a crash tore. Throws InputError if the file can't be read.
std::int64_t read_events(const std::filesystem::path& path,
                         const std::function<void(const Event&, double)>& take);

}  // namespace backstay::report
