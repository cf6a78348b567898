#pragma once

#include "base/bytes.h"
#include "base/dtype.h"

namespace backstay::ckpt {

// Whether every value of the type is also a float's.
constexpr bool fits_float(DType type) {
  return type == DType::f32 || type == DType::bf16 || type == DType::f16;
}

// The value of element `index`, of any type.
double value_at(DType type, Bytes elements, std::size_t index);

}  // namespace backstay::ckpt
