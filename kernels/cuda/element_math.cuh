#pragma once

#include <cfloat>
#include <cmath>

#include "kernels/cuda/block.cuh"
#include "kernels/operators.h"

namespace backstay::kernels::cuda {

using Real = float;
using Word = std::uint32_t;

#define BACKSTAY_ELEMENT __device__ inline
#define BACKSTAY_UNROLL _Pragma("unroll")

BACKSTAY_ELEMENT Real real(float value) {
  return value;
}
BACKSTAY_ELEMENT Word word(std::uint32_t value) {
  return value;
}
BACKSTAY_ELEMENT Real to_real(Word value) {
  return static_cast<Real>(value);
}
BACKSTAY_ELEMENT Real fused(Real left, Real right, Real addend) {
  return fmaf(left, right, addend);
}
BACKSTAY_ELEMENT Real exp(Real x) {
  return expf(x);
}
BACKSTAY_ELEMENT Real log(Real x) {
  return logf(x);
}
BACKSTAY_ELEMENT Real cos(Real x) {
  return cosf(x);
}
BACKSTAY_ELEMENT Real sqrt(Real x) {
  return sqrtf(x);
}
BACKSTAY_ELEMENT Word shift_right(Word value, int bits) {
  return value >> bits;
}
BACKSTAY_ELEMENT Word rotate_left(Word value, int bits) {
  return value << bits | value >> (32 - bits);
}

#include "kernels/element_math-inl.h"

// The sum of exp(x) over the values seen so far is total * exp(most).
struct Powers {
  float most = -FLT_MAX;
  float total = 0;

  __device__ void raise_to(float value) {
    if (value > most) {
      total *= exp(most - value);
      most = value;
    }
  }
  // After raise_to() with at least this value.
  __device__ void add(float value) { total += exp(value - most); }

  // Over all the block's threads, which must all call it.
  __device__ Powers in_block() const {
    const float all = reduce_block(most, [](float x, float y) { return fmaxf(x, y); });
    return {all, block_sum(total * exp(most - all))};
  }
};

}  // namespace backstay::kernels::cuda
