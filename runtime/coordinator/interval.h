#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/clock.h"

namespace backstay::coordinator {

// How often a tier saves.
struct Interval {
  enum class Kind { automatic, off, steps, time };

  Kind kind = Kind::automatic;
  std::int64_t steps = 0;
  Seconds time{};

  bool on() const { return kind != Kind::off; }

  // Reads "50", "10m", "auto" or "-1". Throws InputError.
  static Interval parse(std::string_view text);
};

// Reads a positive number of seconds, or one with a unit: ms, s, m, h or d.
std::optional<Seconds> parse_duration(std::string_view text);
// Reads a whole number from 0 to 10^15.
std::optional<std::int64_t> parse_count(std::string_view text);

}  // namespace backstay::coordinator
