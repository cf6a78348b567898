#include <cmath>
#include <cstring>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/run.h"
#include "kernels/routing.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/softmax.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace backstay::kernels::cpu::HWY_NAMESPACE {

HWY_FLATTEN void log_sum_exp_row(const LogSumExp& op, std::int64_t row) {
  const Array logits = op.logits + row * op.width;
  const float most = largest(logits, op.used);
  op.out[row] = most + std::log(exponentiate(logits, most, {scratch(op.used)}, op.used));
}

HWY_FLATTEN void cross_entropy_row(const CrossEntropy& op, std::int64_t row) {
  const Array logits = op.logits + row * op.width;
  const std::int64_t target = op.targets[row];
  float* const powers = scratch(op.used);
  const bool split = op.part_count > 0;
  const scalar::Powers parts = scalar::powers_of_parts(op, row);
  const float most = split ? parts.most : largest(logits, op.used);
  const float own = exponentiate(logits, most, {powers}, op.used);
  const float total = split ? parts.total : own;
  op.losses[row] = 0;
  if (target >= 0) {
    op.losses[row] = std::log(total) + (most - hn::GetLane(Lanes{target, 1}.load(logits)));
    powers[target] -= total;
  }
  scale({powers}, op.scale / total, logits, op.used);
  std::memset((logits + op.used).data, 0, (op.width - op.used) * size_of(logits.type));
}

}  // namespace backstay::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backstay::kernels::cpu {

HWY_EXPORT(log_sum_exp_row);
HWY_EXPORT(cross_entropy_row);

void run(const LogSumExp& op) {
  parallel_rows(op.rows, op.width, [&](std::int64_t row) {
    HWY_DYNAMIC_DISPATCH(log_sum_exp_row)(op, row);
  });
}

void run(const CrossEntropy& op) {
  parallel_rows(op.rows, op.width, [&](std::int64_t row) {
    HWY_DYNAMIC_DISPATCH(cross_entropy_row)(op, row);
  });
}

void run(const Route& op) {
  parallel_rows(op.rows, op.experts, [&](std::int64_t row) { scalar::route_row(op, row); });
}

void run(const RouteBackward& op) {
  const std::int64_t experts = op.forward.experts;
  parallel_rows(op.forward.rows, experts, [&](std::int64_t row) {
    float* const gradients = scratch(experts);
    scalar::route_backward_row(
        op, row, [&](std::int64_t expert, float value) { gradients[expert] = value; });
    copy({gradients}, op.logits_gradient + row * experts, experts);
  });
}

}  // namespace backstay::kernels::cpu
#endif
