#pragma once

#include <cstdint>
#include <initializer_list>

#include "base/clock.h"

namespace backstay::simulation {

// SplitMix64's hash.
constexpr std::uint64_t mix(std::uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

// The standard library's distributions differ between its versions, so these are our own.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(mix(seed)) {}

  // Both ends are included.
  int between(int least, int most) { return least + static_cast<int>(next() % (most - least + 1)); }
  Seconds seconds(double least, double most) { return Seconds(least + (most - least) * share()); }
  bool chance(double probability) { return share() < probability; }
  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[next() % values.size()];
  }

 private:
  std::uint64_t next() { return mix(state_ += 0x9e3779b97f4a7c15); }
  double share() { return static_cast<double>(next() >> 11) * 0x1p-53; }

  std::uint64_t state_;
};

}  // namespace backstay::simulation
