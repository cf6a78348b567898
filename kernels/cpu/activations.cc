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

HWY_FLATTEN void activate_row(Activate op, std::int64_t row) {
  const Array gate = op.in + row * op.in_width();
  const Array up = gate + op.width;
  const Array out = op.out + row * op.width;
  for_lanes(op.width, [&](Lanes at) {
    at.store(activate(op.curve, at.load(gate), op.gated ? at.load(up) : real(1)), out);
  });
}

HWY_FLATTEN void activate_backward_row(const ActivateBackward& backward, std::int64_t row) {
  const Activate op = backward.forward;
  const Array gate = op.in + row * op.in_width();
  const Array up = gate + op.width;
  const Array out_gradient = backward.out_gradient + row * op.width;
  for_lanes(op.width, [&](Lanes at) {
    const RealPair gradients = activation_gradients(
        op.curve, at.load(gate), op.gated ? at.load(up) : real(1), at.load(out_gradient));
    at.store(gradients.first, gate);
    if (op.gated) {
      at.store(gradients.second, up);
    }
  });
}

HWY_FLATTEN void dropout_row(const Dropout& op, std::int64_t row) {
  drop_all(mask_of(op.rate, op.key, op.row_ids[row]), 0, op.in + row * op.width,
           op.out + row * op.width, op.width);
}

}  // namespace backstay::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backstay::kernels::cpu {

HWY_EXPORT(rope_row);
HWY_EXPORT(activate_row);
HWY_EXPORT(activate_backward_row);
HWY_EXPORT(dropout_row);

void run(const Rope& op) {
  parallel_rows(op.heads.batch * op.heads.sequence, op.heads.row_width(), [&](std::int64_t row) {
    HWY_DYNAMIC_DISPATCH(rope_row)(op, row);
  });
}

void run(const Activate& op) {
  parallel_rows(op.rows, op.width, [&](std::int64_t row) {
    HWY_DYNAMIC_DISPATCH(activate_row)(op, row);
  });
}

void run(const ActivateBackward& op) {
  parallel_rows(op.forward.rows, op.forward.width, [&](std::int64_t row) {
    HWY_DYNAMIC_DISPATCH(activate_backward_row)(op, row);
  });
}

void run(const Dropout& op) {
  parallel_rows(op.rows, op.width, [&](std::int64_t row) {
    HWY_DYNAMIC_DISPATCH(dropout_row)(op, row);
  });
}

}  // namespace backstay::kernels::cpu
#endif
