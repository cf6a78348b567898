#include "kernels/cpu/fp8.h"

#include <algorithm>

#include "base/bytes.h"
#include "kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/fp8.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace backstay::kernels::cpu::HWY_NAMESPACE {

// Up to kFp8Block lines, `step` apart in both arrays, of up to as many elements.
struct Patch {
  Array in;
  Array out;
  std::int64_t step;
  std::int64_t lines;
  std::int64_t length;
};

HWY_INLINE Word largest_down(const Patch& patch, Lanes at) {
  Word most = word(0);
  for (std::int64_t line = 0; line < patch.lines; ++line) {
    most = larger(most, magnitude_of(at.load(patch.in + line * patch.step)));
  }
  return most;
}

HWY_INLINE void round_down(const Patch& patch, Lanes at, Real scale, Real inverse) {
  for (std::int64_t start = 0; start < patch.lines * patch.step; start += patch.step) {
    at.store(to_fp8(at.load(patch.in + start), inverse).value * scale, patch.out + start);
  }
}

// With one scale for the whole patch.
HWY_FLATTEN void round_together(Patch patch) {
  Word most = word(0);
  for_lanes(patch.length, [&](Lanes at) { most = larger(most, largest_down(patch, at)); });
  const Real scale = fp8_scale(hn::MaxOfLanes(kWords, most));
  const Real inverse = real(1) / scale;
  for_lanes(patch.length, [&](Lanes at) { round_down(patch, at, scale, inverse); });
}

// With a scale for each position in its lines.
HWY_FLATTEN void round_across(Patch patch) {
  for_lanes(patch.length, [&](Lanes at) {
    const Real scale = fp8_scale(largest_down(patch, at));
    round_down(patch, at, scale, real(1) / scale);
  });
}

// `outer` is the size of the axis that isn't the depth.
void round_operand(Array in, Array out, std::int64_t outer, std::int64_t depth, bool depth_inside,
                   Fp8 blocks) {
  const std::int64_t lines = depth_inside ? outer : depth;
  const std::int64_t length = depth_inside ? depth : outer;
  const std::int64_t across = divide_up(length, kFp8Block);
  parallel_for(divide_up(lines, kFp8Block) * across, [&](std::int64_t task) {
    const std::int64_t top = task / across * kFp8Block;
    const std::int64_t first = task % across * kFp8Block;
    const Patch patch = {in + (top * length + first), out + (top * length + first), length,
                         std::min(kFp8Block, lines - top), std::min(kFp8Block, length - first)};
    if (blocks == Fp8::tiles) {
      round_together(patch);
    } else if (!depth_inside) {
      round_across(patch);
    } else {
      for (std::int64_t start = 0; start < patch.lines * length; start += length) {
        round_together({patch.in + start, patch.out + start, length, 1, patch.length});
      }
    }
  });
}

}  // namespace backstay::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backstay::kernels::cpu {

HWY_EXPORT(round_operand);

void round_to_fp8(const Matmul& op, Array left, Array right) {
  HWY_DYNAMIC_DISPATCH(round_operand)
  (op.left, left, op.rows, op.depth, !op.left_transposed, Fp8::runs);
  HWY_DYNAMIC_DISPATCH(round_operand)
  (op.right, right, op.columns, op.depth, op.right_transposed, op.fp8);
}

}  // namespace backstay::kernels::cpu
#endif
