#pragma once

// Stands in for CUDA's header.

#include <algorithm>
#include <cmath>
#include <cstdint>

inline std::uint16_t __float2half_rn(float value) {
  if (std::isnan(value)) {
    return 0x7fff;
  }
  // Infinity's code follows the largest number's, as that of 65536 would.
  const float magnitude = std::min(std::abs(value), 65536.0F);
  const int exponent = std::ilogb(std::max(magnitude, 0x1p-14F));
  const int steps = std::lrint(std::ldexp(magnitude, 10 - exponent));
  return (std::signbit(value) ? 0x8000 : 0) + (exponent + 14) * 1024 + steps;
}

inline float __half2float(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  float magnitude = exponent == 0 ? fraction * 0x1p-24F : (1024 + fraction) * 0x1p-25F;
  magnitude *= 1U << exponent;
  if (exponent == 31) {
    magnitude = fraction == 0 ? INFINITY : NAN;
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

inline std::uint16_t __half_as_ushort(std::uint16_t bits) {
  return bits;
}

inline std::uint16_t __ushort_as_half(std::uint16_t bits) {
  return bits;
}
