#pragma once

#include <cstdint>

namespace backstay::kernels {

// A well-mixed function of a key and a counter (SplitMix64's), from which keys and random choices
// are derived. Checkpoints depend on it, so it never changes.
constexpr std::uint64_t mix(std::uint64_t key, std::uint64_t counter) {
  std::uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace backstay::kernels
