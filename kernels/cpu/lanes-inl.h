// Vectors of fp32 over arrays of any type and length. Highway compiles a source file once for
// each instruction set, and this guard lets the header in once for each.
#if defined(BACKSTAY_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BACKSTAY_LANES_INL_H
#undef BACKSTAY_LANES_INL_H
#else
#define BACKSTAY_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include <cstring>

#include "kernels/operators.h"

HWY_BEFORE_NAMESPACE();
namespace backstay::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kReals;
constexpr hn::RebindToUnsigned<decltype(kReals)> kWords;
constexpr hn::RebindToSigned<decltype(kReals)> kIntegers;
constexpr hn::Rebind<std::uint16_t, decltype(kReals)> kHalves;
constexpr std::int64_t kLanes = hn::MaxLanes(kReals);

using Real = hn::Vec<decltype(kReals)>;
using Word = hn::Vec<decltype(kWords)>;

HWY_INLINE Real real(float value) {
  return hn::Set(kReals, value);
}

HWY_INLINE Word word(std::uint32_t value) {
  return hn::Set(kWords, value);
}

HWY_INLINE Real to_real(Word value) {
  return hn::ConvertTo(kReals, hn::BitCast(kIntegers, value));
}

HWY_INLINE Real fused(Real left, Real right, Real addend) {
  return hn::MulAdd(left, right, addend);
}

// 2^n * e^r, with r within ln(2) / 2 of zero, in fewer instructions than Highway's. It is
// 0 below -87.7, and stops growing at 88.
HWY_INLINE Real exp(Real unbounded) {
  const Real x = hn::Max(real(-88), hn::Min(real(88), unbounded));
  // Adding this rounds to an integer, and leaves n's biased exponent in the low bits.
  const Real rounder = real(0x1.8p23F + 127);
  const Real shifted = fused(x, real(1.44269504F), rounder);
  const Real n = shifted - rounder;
  const Real r = fused(n, real(2.12194440e-4F), fused(n, real(-0.693359375F), x));
  Real series = fused(r, real(1.0F / 720), real(1.0F / 120));
  series = fused(series, r, real(1.0F / 24));
  series = fused(series, r, real(1.0F / 6));
  series = fused(series, r, real(0.5F));
  series = fused(fused(series, r, real(1)), r, real(1));
  return series * hn::BitCast(kReals, hn::ShiftLeft<23>(hn::BitCast(kWords, shifted)));
}

HWY_INLINE Real log(Real x) {
  return hn::Log(kReals, x);
}

HWY_INLINE Real cos(Real x) {
  return hn::Cos(kReals, x);
}

HWY_INLINE Real sqrt(Real x) {
  return hn::Sqrt(x);
}

HWY_INLINE Word shift_right(Word value, int bits) {
  return hn::ShiftRightSame(value, bits);
}

HWY_INLINE Word rotate_left(Word value, int bits) {
  return hn::ShiftLeftSame(value, bits) | hn::ShiftRightSame(value, 32 - bits);
}

#define BACKSTAY_ELEMENT HWY_INLINE
#define BACKSTAY_UNROLL _Pragma("GCC unroll 8")
#include "kernels/element_math-inl.h"
#undef BACKSTAY_ELEMENT
#undef BACKSTAY_UNROLL

HWY_INLINE float sum_of(Real lanes) {
  return hn::GetLane(hn::SumOfLanes(kReals, lanes));
}

HWY_INLINE float max_of(Real lanes) {
  return hn::GetLane(hn::MaxOfLanes(kReals, lanes));
}

HWY_INLINE Real load_whole(Array array, std::int64_t index) {
  if (array.type == DType::f32) {
    return hn::LoadU(kReals, static_cast<const float*>(array.data) + index);
  }
  const auto halves = hn::LoadU(kHalves, static_cast<const std::uint16_t*>(array.data) + index);
  return hn::BitCast(kReals, hn::ShiftLeft<16>(hn::PromoteTo(kWords, halves)));
}

// Rounds to nearest even, where Highway's own conversion to bf16 truncates.
HWY_INLINE auto to_bf16(Real value) {
  const Word bits = hn::BitCast(kWords, value);
  const Word rounded = bits + word(0x7fff) + (hn::ShiftRight<16>(bits) & word(1));
  const auto is_nan = hn::RebindMask(kWords, hn::IsNaN(value));
  const Word top = hn::IfThenElse(is_nan, word(0x7fc0), hn::ShiftRight<16>(rounded));
  return hn::DemoteTo(kHalves, hn::BitCast(kIntegers, top));
}

HWY_INLINE void store_whole(Real value, Array array, std::int64_t index) {
  if (array.type == DType::f32) {
    hn::StoreU(value, kReals, static_cast<float*>(array.data) + index);
  } else {
    hn::StoreU(to_bf16(value), kHalves, static_cast<std::uint16_t*>(array.data) + index);
  }
}

// Up to a vector's worth of consecutive indices.
struct Lanes {
  std::int64_t first;
  std::int64_t count;

  // Lanes past the end read as zero.
  HWY_INLINE Real load(Array array) const {
    if (count == kLanes) {
      return load_whole(array, first);
    }
    float padded[kLanes] = {};
    std::memcpy(padded, (array + first).data, count * size_of(array.type));
    return load_whole({padded, array.type}, 0);
  }

  HWY_INLINE void store(Real value, Array array) const {
    if (count == kLanes) {
      return store_whole(value, array, first);
    }
    float padded[kLanes];
    store_whole(value, {padded, array.type}, 0);
    std::memcpy((array + first).data, padded, count * size_of(array.type));
  }

  // `value`, with `filler` in the lanes past the end.
  HWY_INLINE Real fill(Real value, float filler) const {
    return count == kLanes ? value : hn::IfThenElse(hn::FirstN(kReals, count), value, real(filler));
  }
};

// Calls body(Lanes) over the indices below `count`, in order.
template <class Body>
HWY_INLINE HWY_FLATTEN void for_lanes(std::int64_t count, Body body) {
  std::int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) {
    body(Lanes{first, kLanes});
  }
  if (first < count) {
    body(Lanes{first, count - first});
  }
}

// The largest of `count` values.
HWY_INLINE HWY_FLATTEN float largest(Array values, std::int64_t count) {
  Real most = real(hwy::LowestValue<float>());
  for_lanes(count, [&](Lanes at) {
    most = hn::Max(most, at.fill(at.load(values), hwy::LowestValue<float>()));
  });
  return max_of(most);
}

// Sets out[i] = exp(values[i] - shift), and returns their sum.
HWY_INLINE HWY_FLATTEN float exponentiate(Array values, float shift, Array out,
                                          std::int64_t count) {
  Real total = real(0);
  for_lanes(count, [&](Lanes at) {
    const Real power = at.fill(exp(at.load(values) - real(shift)), 0);
    at.store(power, out);
    total += power;
  });
  return sum_of(total);
}

// out[i] = factor * in[i].
HWY_INLINE HWY_FLATTEN void scale(Array in, float factor, Array out, std::int64_t count) {
  for_lanes(count, [&](Lanes at) { at.store(at.load(in) * real(factor), out); });
}

}  // namespace backstay::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
