#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

namespace backstay::kernels {

// What a [lines, depth] matrix of e4m3 is worth, with its scales laid out as cuBLAS's manual says
// under "128-element 1D and 128x128 2D Block Scaling".
inline std::vector<float> decode_fp8(const void* codes, const float* scales, std::int64_t lines,
                                     std::int64_t depth, bool tiled) {
  const std::int64_t padded_runs = (depth + 511) / 512 * 4;
  std::vector<float> values(lines * depth);
  for (std::int64_t i = 0; i < lines * depth; ++i) {
    const int code = static_cast<const std::uint8_t*>(codes)[i];
    const int exponent = code >> 3 & 15;
    const float magnitude =
        exponent == 0 ? std::ldexp(code & 7, -9) : std::ldexp(8 + (code & 7), exponent - 10);
    const std::int64_t line = i / depth;
    const std::int64_t run = i % depth / 128;
    const float scale = scales[tiled ? line / 128 * padded_runs + run : run * lines + line];
    values[i] = (code & 127) == 127 ? NAN : (code < 128 ? scale : -scale) * magnitude;
  }
  return values;
}

}  // namespace backstay::kernels
