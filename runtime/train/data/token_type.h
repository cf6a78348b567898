#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "base/bytes.h"

namespace backstay::data {

static_assert(std::endian::native == std::endian::little, "as the files are");

// The number at `offset`, which need not be aligned.
template <class Number>
Number load(Bytes bytes, std::int64_t offset) {
  Number number;
  std::memcpy(&number, bytes.data() + offset, sizeof number);
  return number;
}

// How a file stores a token id.
struct TokenType {
  template <class Number>
  static constexpr TokenType of(std::uint8_t code, std::string_view name) {
    const auto get = [](Bytes bytes, std::int64_t offset) -> std::int64_t {
      return load<Number>(bytes, offset);
    };
    return {code, name, sizeof(Number), get};
  }

  // As a .idx file has it.
  std::uint8_t code;
  // As NumPy has it.
  std::string_view name;
  std::int64_t bytes;
  std::int64_t (*get)(Bytes bytes, std::int64_t offset);
};

inline constexpr TokenType kUint8 = TokenType::of<std::uint8_t>(1, "uint8");
inline constexpr TokenType kInt8 = TokenType::of<std::int8_t>(2, "int8");
inline constexpr TokenType kInt16 = TokenType::of<std::int16_t>(3, "int16");
inline constexpr TokenType kInt32 = TokenType::of<std::int32_t>(4, "int32");
inline constexpr TokenType kInt64 = TokenType::of<std::int64_t>(5, "int64");
inline constexpr TokenType kUint16 = TokenType::of<std::uint16_t>(8, "uint16");
inline constexpr std::array kIndexedTypes = {kUint8, kInt8, kInt16, kInt32, kInt64, kUint16};
// Only llm.c has it.
inline constexpr TokenType kUint32 = TokenType::of<std::uint32_t>(0, "uint32");

}  // namespace backstay::data
