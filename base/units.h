#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/clock.h"

namespace backstay {

// "812 B", "1.5 GiB".
std::string format_bytes(std::uint64_t bytes);
// "23 ms", "4.2 s", "3m 05s", "2h 10m", "3d 04h".
std::string format_duration(Seconds duration);
// "1 step", "3 steps".
std::string format_count(std::int64_t count, std::string_view noun);

}  // namespace backstay
