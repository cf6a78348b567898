#include <cmath>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/run.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace backstay::kernels::cpu::HWY_NAMESPACE {

// Taken about the mean in a pass of its own, which a large mean can't spoil.
HWY_INLINE Real squares_about(float mean, Array values, std::int64_t count) {
  Real squares = real(0);
  for_lanes(count, [&](Lanes at) {
    const Real centered = at.fill(at.load(values) - real(mean), 0);
    squares = fused(centered, centered, squares);
  });
  return squares;
}

HWY_FLATTEN void norm_row(Norm op, std::int64_t row) {
  const std::int64_t start = row * op.width;
  const Array branch = op.branch + start;
  const Array residual = op.residual ? op.residual + start : Array{};
  const Array sum = op.sum + start;
  const Array out = op.out + start;
  Real total = real(0);
  Real squares = real(0);
  for_lanes(op.width, [&](Lanes at) {
    at.store(residual ? at.load(branch) + at.load(residual) : at.load(branch), sum);
    const Real stored = at.load(sum);
    total += stored;
    squares = fused(stored, stored, squares);
  });
  float mean = 0;
  if (op.mean != nullptr) {
    op.mean[row] = mean = sum_of(total) / op.width;
    squares = squares_about(mean, sum, op.width);
  }
  const float inverse_deviation = 1 / std::sqrt(sum_of(squares) / op.width + op.epsilon);
  op.inverse_deviation[row] = inverse_deviation;
  for_lanes(op.width, [&](Lanes at) {
    const Real scaled = (at.load(sum) - real(mean)) * real(inverse_deviation) *
                        (at.load(op.weight) + real(op.weight_offset));
    at.store(op.bias ? scaled + at.load(op.bias) : scaled, out);
  });
}

// Adds the row's share of the weight's gradient to `part`, and of the bias's after that.
HWY_FLATTEN void norm_backward_row(const NormBackward& backward, std::int64_t row, float* part) {
  const Norm op = backward.forward;
  const Array sum = op.sum + row * op.width;
  const Array out_gradient = backward.out_gradient + row * op.width;
  const Array sum_gradient = backward.sum_gradient + row * op.width;
  const Array bias_part = {part + op.width};
  const Real mean = real(op.mean == nullptr ? 0 : op.mean[row]);
  const Real inverse_deviation = real(op.inverse_deviation[row]);
  Real weighted = real(0);
  Real products = real(0);
  for_lanes(op.width, [&](Lanes at) {
    const Real from = at.load(out_gradient);
    const Real weight = at.load(op.weight) + real(op.weight_offset);
    const Real share = from * (at.load(sum) - mean) * inverse_deviation;
    at.store(at.load({part}) + share, {part});
    if (op.bias) {
      at.store(at.load(bias_part) + from, bias_part);
    }
    weighted = fused(from, weight, weighted);
    products = fused(share, weight, products);
  });
  const Real center = real(op.mean == nullptr ? 0 : sum_of(weighted) / op.width);
  const Real projection = real(sum_of(products) / op.width);
  for_lanes(op.width, [&](Lanes at) {
    const Real gradient = norm_gradient(
        at.load(out_gradient) * (at.load(op.weight) + real(op.weight_offset)),
        (at.load(sum) - mean) * inverse_deviation, center, projection, inverse_deviation);
    at.store(at.load(sum_gradient) + gradient, sum_gradient);
  });
}

}  // namespace backstay::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backstay::kernels::cpu {

HWY_EXPORT(norm_row);
HWY_EXPORT(norm_backward_row);

void run(const Norm& op) {
  parallel_rows(op.rows, op.width, [&](std::int64_t row) {
    HWY_DYNAMIC_DISPATCH(norm_row)(op, row);
  });
}

void run(const NormBackward& op) {
  const Array totals[] = {op.weight_gradient, op.bias_gradient};
  add_up_rows(op.forward.rows, op.forward.width, std::span(totals, op.forward.bias ? 2 : 1),
              [&](std::int64_t row, float* part) {
                HWY_DYNAMIC_DISPATCH(norm_backward_row)(op, row, part);
              });
}

}  // namespace backstay::kernels::cpu
#endif
