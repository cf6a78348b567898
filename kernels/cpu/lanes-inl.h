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

#include "kernels/mask.h"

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
using Halves = hn::Vec<decltype(kHalves)>;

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

HWY_INLINE Word bits_of(Real value) {
  return hn::BitCast(kWords, value);
}

HWY_INLINE Real from_bits(Word bits) {
  return hn::BitCast(kReals, bits);
}

HWY_INLINE Word larger(Word left, Word right) {
  return hn::Max(left, right);
}

HWY_INLINE Real if_less(Word left, Word right, Real then, Real otherwise) {
  return hn::IfThenElse(hn::RebindMask(kReals, left < right), then, otherwise);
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

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

// Highway's portable conversions truncate, and know no infinity.
HWY_INLINE Real from_f16(Halves halves) {
  const Word bits = hn::PromoteTo(kWords, halves);
  const Word magnitude = hn::ShiftLeft<13>(bits & word(0x7fff));
  const Real value = if_less(magnitude, word(0x7c00 << 13), from_bits(magnitude) * real(0x1p112F),
                             from_bits(magnitude | word(0x7f800000)));
  return from_bits(bits_of(value) | hn::ShiftLeft<16>(bits & word(0x8000)));
}

HWY_INLINE Halves to_f16(Real value) {
  // Infinity's code follows the largest number's, as that of 65536 would.
  const Real bounded = from_bits(hn::Min(magnitude_of(value), bits_of(real(65536))));
  const Word code = hn::IfThenElse(hn::RebindMask(kWords, hn::IsNaN(value)), word(0x7e00),
                                   narrow(bounded, {10, 127 - 14}).code);
  const Word sign = hn::ShiftRight<16>(bits_of(value)) & word(0x8000);
  return hn::DemoteTo(kHalves, hn::BitCast(kIntegers, code | sign));
}

#else

constexpr hn::Rebind<hwy::float16_t, decltype(kReals)> kF16s;

HWY_INLINE Real from_f16(Halves halves) {
  return hn::PromoteTo(kReals, hn::BitCast(kF16s, halves));
}

HWY_INLINE Halves to_f16(Real value) {
  return hn::BitCast(kHalves, hn::DemoteTo(kF16s, value));
}

#endif

// Rounds to nearest even, where Highway's own conversion to bf16 truncates.
HWY_INLINE Halves to_bf16(Real value) {
  const Word bits = hn::BitCast(kWords, value);
  const Word rounded = bits + word(0x7fff) + (hn::ShiftRight<16>(bits) & word(1));
  const auto is_nan = hn::RebindMask(kWords, hn::IsNaN(value));
  const Word top = hn::IfThenElse(is_nan, word(0x7fc0), hn::ShiftRight<16>(rounded));
  return hn::DemoteTo(kHalves, hn::BitCast(kIntegers, top));
}

HWY_INLINE Real from_halves(Halves halves, DType type) {
  return HWY_LIKELY(type == DType::bf16)
             ? from_bits(hn::ShiftLeft<16>(hn::PromoteTo(kWords, halves)))
             : from_f16(halves);
}

HWY_INLINE Halves to_halves(Real value, DType type) {
  return HWY_LIKELY(type == DType::bf16) ? to_bf16(value) : to_f16(value);
}

HWY_INLINE Real load_whole(Array array, std::int64_t index) {
  if (array.type == DType::f32) {
    return hn::LoadU(kReals, static_cast<const float*>(array.data) + index);
  }
  return from_halves(hn::LoadU(kHalves, static_cast<const std::uint16_t*>(array.data) + index),
                     array.type);
}

HWY_INLINE void store_whole(Real value, Array array, std::int64_t index) {
  if (array.type == DType::f32) {
    hn::StoreU(value, kReals, static_cast<float*>(array.data) + index);
  } else {
    hn::StoreU(to_halves(value, array.type), kHalves,
               static_cast<std::uint16_t*>(array.data) + index);
  }
}

// The first `count` lanes, with zeros after them.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_first(Tag tag, const void* data, std::int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  hn::TFromD<Tag> padded[kLanes] = {};
  std::memcpy(padded, data, count * sizeof padded[0]);
  return hn::LoadU(tag, padded);
#else
  return hn::MaskedLoad(hn::FirstN(tag, count), tag, static_cast<const hn::TFromD<Tag>*>(data));
#endif
}

template <class Tag>
HWY_INLINE void store_first(hn::Vec<Tag> lanes, Tag tag, void* data, std::int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  hn::TFromD<Tag> padded[kLanes];
  hn::StoreU(lanes, tag, padded);
  std::memcpy(data, padded, count * sizeof padded[0]);
#else
  hn::BlendedStore(lanes, hn::FirstN(tag, count), tag, static_cast<hn::TFromD<Tag>*>(data));
#endif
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
    const void* const data = (array + first).data;
    return array.type == DType::f32 ? load_first(kReals, data, count)
                                    : from_halves(load_first(kHalves, data, count), array.type);
  }

  HWY_INLINE void store(Real value, Array array) const {
    if (count == kLanes) {
      store_whole(value, array, first);
    } else if (array.type == DType::f32) {
      store_first(value, kReals, (array + first).data, count);
    } else {
      store_first(to_halves(value, array.type), kHalves, (array + first).data, count);
    }
  }

  HWY_INLINE Word indices() const { return word(first) + hn::Iota(kWords, 0); }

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

// Applies a row's mask to `count` of its values, from `first_column` on.
HWY_INLINE HWY_FLATTEN void drop_all(Mask mask, std::int64_t first_column, Array in, Array out,
                                     std::int64_t count) {
  for_lanes(count, [&](Lanes at) {
    at.store(drop(mask, at.indices() + word(first_column), at.load(in)), out);
  });
}

}  // namespace backstay::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
