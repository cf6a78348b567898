#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/run.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rms_norm.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace backstay::kernels::cpu::HWY_NAMESPACE {

HWY_FLATTEN void norm_row(RmsNorm op, std::int64_t row) {
  const std::int64_t start = row * op.width;
  const Array branch = op.branch + start;
  const Array residual = op.residual ? op.residual + start : Array{};
  const Array sum = op.sum + start;
  const Array out = op.out + start;
  Real squares = real(0);
  for_lanes(op.width, [&](Lanes at) {
    at.store(residual ? at.load(branch) + at.load(residual) : at.load(branch), sum);
    const Real stored = at.load(sum);
    squares = fused(stored, stored, squares);
  });
  const float inverse_rms = 1 / std::sqrt(sum_of(squares) / op.width + op.epsilon);
  op.inverse_rms[row] = inverse_rms;
  for_lanes(op.width, [&](Lanes at) {
    at.store(at.load(sum) * real(inverse_rms) * at.load(op.weight), out);
  });
}

// Adds the row's share of the weight's gradient to `part`.
HWY_FLATTEN void norm_backward_row(const RmsNormBackward& op, std::int64_t row, float* part) {
  const std::int64_t width = op.forward.width;
  const Array weight = op.forward.weight;
  const Array sum = op.forward.sum + row * width;
  const Array out_gradient = op.out_gradient + row * width;
  const Array sum_gradient = op.sum_gradient + row * width;
  const Real inverse_rms = real(op.forward.inverse_rms[row]);
  Real products = real(0);
  for_lanes(width, [&](Lanes at) {
    const Real share = at.load(out_gradient) * at.load(sum) * inverse_rms;
    at.store(at.load({part}) + share, {part});
    products = fused(share, at.load(weight), products);
  });
  const Real projection = real(sum_of(products) / width);
  for_lanes(width, [&](Lanes at) {
    const Real gradient = rms_norm_gradient(at.load(out_gradient) * at.load(weight),
                                            at.load(sum) * inverse_rms, projection, inverse_rms);
    at.store(at.load(sum_gradient) + gradient, sum_gradient);
  });
}

}  // namespace backstay::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backstay::kernels::cpu {

HWY_EXPORT(norm_row);
HWY_EXPORT(norm_backward_row);

void run(const RmsNorm& op) {
  parallel_rows(op.rows, op.width, [&](std::int64_t row) {
    HWY_DYNAMIC_DISPATCH(norm_row)(op, row);
  });
}

void run(const RmsNormBackward& op) {
  constexpr std::int64_t kRows = 32;
  const std::int64_t width = op.forward.width;
  const std::int64_t tasks = divide_up(op.forward.rows, kRows);
  float* const parts = scratch(tasks * width);
  parallel_ranges(op.forward.rows, kRows, [&](std::int64_t begin, std::int64_t end) {
    float* const part = parts + begin / kRows * width;
    std::fill_n(part, width, 0.0F);
    for (std::int64_t row = begin; row < end; ++row) {
      HWY_DYNAMIC_DISPATCH(norm_backward_row)(op, row, part);
    }
  });
  for (std::int64_t task = 0; task < tasks; ++task) {
    add({parts + task * width}, op.weight_gradient, width);
  }
}

}  // namespace backstay::kernels::cpu
#endif
