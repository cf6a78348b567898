#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace backstay {

// The type of a tensor's elements. Checkpoints store these numbers, so they never change.
enum class DType : std::uint8_t {
  f32 = 1,
  bf16 = 2,
  f16 = 3,
  i64 = 4,
  i32 = 5,
  u8 = 6,
  f64 = 7,
  i16 = 8,
  i8 = 9,
  boolean = 10,
  f8_e4m3 = 11,
  f8_e5m2 = 12,
  u16 = 13,
  u32 = 14,
  u64 = 15,
};

// Bytes per element; 0 for a number that names no type.
constexpr std::size_t size_of(DType type) {
  constexpr std::uint8_t kSizes[] = {0, 4, 2, 2, 8, 4, 1, 8, 2, 1, 1, 1, 1, 2, 4, 8};
  return type > DType::u64 ? 0 : kSizes[static_cast<int>(type)];
}

constexpr std::string_view name_of(DType type) {
  constexpr std::string_view kNames[] = {"f32",     "bf16",    "f16", "i64", "i32",
                                         "u8",      "f64",     "i16", "i8",  "bool",
                                         "f8_e4m3", "f8_e5m2", "u16", "u32", "u64"};
  return size_of(type) == 0 ? "unknown" : kNames[static_cast<int>(type) - 1];
}

}  // namespace backstay
