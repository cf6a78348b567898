#include "runtime/coordinator/interval.h"

#include <charconv>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace backstay::coordinator {

Interval Interval::parse(std::string_view text) {
  if (text == "auto") {
    return {Kind::automatic};
  }
  if (text == "-1") {
    return {Kind::off};
  }
  if (const auto steps = parse_count(text); steps > 0) {
    return {Kind::steps, *steps};
  }
  if (const auto time = parse_duration(text); time && text.back() >= 'a') {
    return {Kind::time, 0, *time};
  }
  throw InputError("\"{}\" is no interval: give steps (50), a time (10m), auto, or -1 for off",
                   text);
}

std::optional<Seconds> parse_duration(std::string_view text) {
  constexpr std::pair<std::string_view, double> kUnits[] = {{"", 1},   {"ms", 1e-3}, {"s", 1},
                                                            {"m", 60}, {"h", 3600},  {"d", 86400}};
  double amount = 0;
  const char* end = std::from_chars(text.begin(), text.end(), amount).ptr;
  for (const auto& [unit, seconds] : kUnits) {
    if (std::string_view(end, text.end()) == unit && amount > 0 && std::isfinite(amount)) {
      return Seconds(amount * seconds);
    }
  }
  return std::nullopt;
}

std::optional<std::int64_t> parse_count(std::string_view text) {
  constexpr std::int64_t kLargest = 1'000'000'000'000'000;
  std::int64_t count = -1;
  const char* end = std::from_chars(text.begin(), text.end(), count).ptr;
  return end == text.end() && count >= 0 && count <= kLargest ? std::optional(count) : std::nullopt;
}

}  // namespace backstay::coordinator
