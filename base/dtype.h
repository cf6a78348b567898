#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace backstay {

// The type of a tensor's elements. Checkpoints store these numbers, so they never change.
enum class DType : std::uint8_t { f32 = 1, bf16 = 2, f16 = 3, i64 = 4, i32 = 5, u8 = 6 };

// Bytes per element; 0 for a number that names no type.
constexpr std::size_t size_of(DType type) {
  switch (type) {
    case DType::i64:
      return 8;
    case DType::f32:
    case DType::i32:
      return 4;
    case DType::bf16:
    case DType::f16:
      return 2;
    case DType::u8:
      return 1;
  }
  return 0;
}

constexpr std::string_view name_of(DType type) {
  constexpr std::string_view kNames[] = {"f32", "bf16", "f16", "i64", "i32", "u8"};
  return size_of(type) == 0 ? "unknown" : kNames[static_cast<int>(type) - 1];
}

}  // namespace backstay
