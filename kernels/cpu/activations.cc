#include <cmath>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/run.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/activations.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace backstay::kernels::cpu::HWY_NAMESPACE {

HWY_FLATTEN void rope_row(const Rope& op, std::int64_t row) {
  const Heads heads = op.heads;
  const std::int64_t half = heads.size / 2;
  const Array cosines = op.angles + row % heads.sequence * heads.size;
  const Array sines = cosines + half;
  const Real sign = real(op.inverse ? -1 : 1);
  for (std::int64_t head = 0; head < heads.queries + heads.groups; ++head) {
    const Array first = op.qkv + (row * heads.row_width() + head * heads.size);
    const Array second = first + half;
    for_lanes(half, [&](Lanes at) {
      const RealPair turned =
          rotate(at.load(first), at.load(second), at.load(cosines), at.load(sines) * sign);
      at.store(turned.first, first);
      at.store(turned.second, second);
    });
  }
}

HWY_FLATTEN void swiglu_row(const SwiGlu& op, std::int64_t row) {
  const Array gate = op.gate_up + 2 * row * op.width;
  const Array up = gate + op.width;
  const Array out = op.out + row * op.width;
  for_lanes(op.width, [&](Lanes at) { at.store(swiglu(at.load(gate), at.load(up)), out); });
}

HWY_FLATTEN void swiglu_backward_row(const SwiGluBackward& op, std::int64_t row) {
  const std::int64_t width = op.forward.width;
  const Array gate = op.forward.gate_up + 2 * row * width;
  const Array up = gate + width;
  const Array out_gradient = op.out_gradient + row * width;
  for_lanes(width, [&](Lanes at) {
    const RealPair gradients = swiglu_gradients(at.load(gate), at.load(up), at.load(out_gradient));
    at.store(gradients.first, gate);
    at.store(gradients.second, up);
  });
}

HWY_FLATTEN void cross_entropy_row(const CrossEntropy& op, std::int64_t row) {
  const Array logits = op.logits + row * op.width;
  const std::int64_t target = op.targets[row];
  float* const powers = scratch(op.width);
  const float most = largest(logits, op.width);
  const float total = exponentiate(logits, most, {powers}, op.width);
  op.losses[row] = std::log(total) + (most - hn::GetLane(Lanes{target, 1}.load(logits)));
  powers[target] -= total;
  scale({powers}, op.scale / total, logits, op.width);
}

}  // namespace backstay::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backstay::kernels::cpu {

HWY_EXPORT(rope_row);
HWY_EXPORT(swiglu_row);
HWY_EXPORT(swiglu_backward_row);
HWY_EXPORT(cross_entropy_row);

void run(const Rope& op) {
  parallel_rows(op.heads.batch * op.heads.sequence, op.heads.row_width(), [&](std::int64_t row) {
    HWY_DYNAMIC_DISPATCH(rope_row)(op, row);
  });
}

void run(const SwiGlu& op) {
  parallel_rows(op.rows, op.width, [&](std::int64_t row) {
    HWY_DYNAMIC_DISPATCH(swiglu_row)(op, row);
  });
}

void run(const SwiGluBackward& op) {
  parallel_rows(op.forward.rows, op.forward.width, [&](std::int64_t row) {
    HWY_DYNAMIC_DISPATCH(swiglu_backward_row)(op, row);
  });
}

void run(const CrossEntropy& op) {
  parallel_rows(op.rows, op.width, [&](std::int64_t row) {
    HWY_DYNAMIC_DISPATCH(cross_entropy_row)(op, row);
  });
}

}  // namespace backstay::kernels::cpu
#endif
