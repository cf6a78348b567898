#include "ckpt/element.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace backstay::ckpt {
namespace {

template <class Number>
Number load(Bytes elements, std::size_t index) {
  Number number;
  std::memcpy(&number, &elements[index * sizeof number], sizeof number);
  return number;
}

double finite_float(unsigned bits, int exponent_bits, int mantissa_bits) {
  const unsigned mantissa = bits & ((1U << mantissa_bits) - 1);
  const int exponent = static_cast<int>(bits >> mantissa_bits & ((1U << exponent_bits) - 1));
  const int scale = 1 - (1 << (exponent_bits - 1)) - mantissa_bits;
  const double size = exponent == 0 ? std::ldexp(mantissa, scale + 1)
                                    : std::ldexp(mantissa | 1U << mantissa_bits, scale + exponent);
  return bits >> (exponent_bits + mantissa_bits) != 0 ? -size : size;
}

double half(unsigned bits) {
  if ((bits & 0x7C00) == 0x7C00) {
    return std::bit_cast<float>((bits & 0x8000) << 16 | 0x7F800000 | (bits & 0x3FF) << 13);
  }
  return finite_float(bits, 5, 10);
}

}  // namespace

double value_at(DType type, Bytes elements, std::size_t index) {
  switch (type) {
    case DType::f64:
      return load<double>(elements, index);
    case DType::f32:
      return load<float>(elements, index);
    case DType::bf16:
      return std::bit_cast<float>(std::uint32_t{load<std::uint16_t>(elements, index)} << 16);
    case DType::f16:
      return half(load<std::uint16_t>(elements, index));
    case DType::f8_e5m2:
      return half(load<std::uint8_t>(elements, index) << 8);
    case DType::f8_e4m3: {
      const unsigned bits = load<std::uint8_t>(elements, index);
      return (bits & 0x7F) == 0x7F ? std::numeric_limits<double>::quiet_NaN()
                                   : finite_float(bits, 4, 3);
    }
    case DType::i64:
      return load<std::int64_t>(elements, index);
    case DType::i32:
      return load<std::int32_t>(elements, index);
    case DType::i16:
      return load<std::int16_t>(elements, index);
    case DType::i8:
      return load<std::int8_t>(elements, index);
    case DType::u64:
      return load<std::uint64_t>(elements, index);
    case DType::u32:
      return load<std::uint32_t>(elements, index);
    case DType::u16:
      return load<std::uint16_t>(elements, index);
    case DType::u8:
    case DType::boolean:
      break;
  }
  return load<std::uint8_t>(elements, index);
}

}  // namespace backstay::ckpt
