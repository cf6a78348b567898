#pragma once

#include <cfloat>
#include <cmath>

#include "kernels/mask.h"

#ifdef __CUDACC__
#define BACKSTAY_SCALAR __device__ inline
#else
#define BACKSTAY_SCALAR inline
#endif

// The operators' math on one element at a time, for a GPU's threads and for the host. For example,
// drop(mask_of(rate, key, row_id), column, 1) is what Dropout multiplies an element by.
namespace backstay::kernels::scalar {

using Real = float;
using Word = std::uint32_t;

BACKSTAY_SCALAR Real real(float value) {
  return value;
}
BACKSTAY_SCALAR Word word(std::uint32_t value) {
  return value;
}
BACKSTAY_SCALAR Real to_real(Word value) {
  return static_cast<Real>(value);
}
BACKSTAY_SCALAR Word bits_of(Real value) {
  return __builtin_bit_cast(Word, value);
}
BACKSTAY_SCALAR Real from_bits(Word bits) {
  return __builtin_bit_cast(Real, bits);
}
BACKSTAY_SCALAR Real fused(Real left, Real right, Real addend) {
  return fmaf(left, right, addend);
}
BACKSTAY_SCALAR Real exp(Real x) {
  return expf(x);
}
BACKSTAY_SCALAR Real log(Real x) {
  return logf(x);
}
BACKSTAY_SCALAR Real cos(Real x) {
  return cosf(x);
}
BACKSTAY_SCALAR Real sqrt(Real x) {
  return sqrtf(x);
}
BACKSTAY_SCALAR Word shift_right(Word value, int bits) {
  return value >> bits;
}
BACKSTAY_SCALAR Word rotate_left(Word value, int bits) {
  return value << bits | value >> (32 - bits);
}
BACKSTAY_SCALAR Word larger(Word left, Word right) {
  return left < right ? right : left;
}
BACKSTAY_SCALAR Real if_less(Word left, Word right, Real then, Real otherwise) {
  return left < right ? then : otherwise;
}

#define BACKSTAY_ELEMENT BACKSTAY_SCALAR
#ifdef __CUDACC__
#define BACKSTAY_UNROLL _Pragma("unroll")
#else
#define BACKSTAY_UNROLL
#endif
#include "kernels/element_math-inl.h"
#undef BACKSTAY_ELEMENT
#undef BACKSTAY_UNROLL

// The sum of exp(x) over the values seen so far is total * exp(most).
struct Powers {
  float most = -FLT_MAX;
  float total = 0;

  BACKSTAY_SCALAR void raise_to(float value) {
    if (value > most) {
      total *= exp(most - value);
      most = value;
    }
  }
  // After raise_to() with at least this value.
  BACKSTAY_SCALAR void add(float value) { total += exp(value - most); }
  BACKSTAY_SCALAR float log_sum_exp() const { return most + log(total); }
};

// Of a row's logits over the whole of a split vocabulary.
BACKSTAY_SCALAR Powers powers_of_parts(const CrossEntropy& op, std::int64_t row) {
  Powers all;
  for (std::int64_t part = 0; part < op.part_count; ++part) {
    all.raise_to(op.parts[part * op.rows + row]);
    all.add(op.parts[part * op.rows + row]);
  }
  return all;
}

}  // namespace backstay::kernels::scalar
