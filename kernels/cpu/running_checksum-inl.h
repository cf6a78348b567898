// base/checksum.h's checksum of a stream of vectors, taken while they are in registers. See
// lanes-inl.h for the guard.
#if defined(BACKSTAY_RUNNING_CHECKSUM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BACKSTAY_RUNNING_CHECKSUM_INL_H
#undef BACKSTAY_RUNNING_CHECKSUM_INL_H
#else
#define BACKSTAY_RUNNING_CHECKSUM_INL_H
#endif

#include "base/checksum.h"
#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace backstay::kernels::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR

class RunningChecksum {
 public:
  void add(Real value) { sum_ = checksum(std::as_bytes(std::span(&value, 1)), sum_); }
  std::uint32_t finish() const { return sum_; }

 private:
  std::uint32_t sum_ = 0;
};

#else

// x^power modulo CRC-32C's polynomial, bit-reflected in 64 bits.
constexpr std::uint64_t power_of_x(int power) {
  std::uint32_t remainder = 0x80000000;
  for (int done = 0; done < power; ++done) {
    remainder = (remainder >> 1) ^ ((remainder & 1) != 0 ? 0x82f63b78 : 0);
  }
  return std::uint64_t{remainder} << 32;
}

// A CRC is a remainder, so all bytes so far can be folded into one vector with the same remainder.
// Two carry-less products move that a vector's length on, where the next vector is added.
class RunningChecksum {
 public:
  HWY_INLINE RunningChecksum()
      : moved_(hn::BitCast(kQuads, hn::IfThenElseZero(hn::FirstN(kWords, 1), word(kStart)))),
        folded_(moved_) {}

  HWY_INLINE void add(Real value) {
    const Quads factors = hn::LoadDup128(kQuads, kFactors);
    folded_ = moved_ ^ hn::BitCast(kQuads, value);
    moved_ = hn::CLMulLower(folded_, factors) ^ hn::CLMulUpper(folded_, factors);
  }

  // Call after at least one add().
  HWY_INLINE std::uint32_t finish() const {
    std::uint64_t quads[kLanes / 2];
    hn::StoreU(folded_, kQuads, quads);
    // This `before` cancels the starting value, which the fold already holds.
    return checksum(std::as_bytes(std::span(quads)), kStart);
  }

 private:
  static constexpr hn::ScalableTag<std::uint64_t> kQuads{};
  using Quads = hn::Vec<decltype(kQuads)>;

  static constexpr std::uint32_t kStart = 0xffffffff;
  // For a 128-bit block's first and second half. A reflected product gains one factor of x.
  alignas(16) static constexpr std::uint64_t kFactors[] = {power_of_x(32 * kLanes + 63),
                                                           power_of_x(32 * kLanes - 1)};
  Quads moved_;
  Quads folded_;
};

#endif

}  // namespace backstay::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
