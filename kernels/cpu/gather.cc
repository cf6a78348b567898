#include <cstring>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/run.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gather.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace backstay::kernels::cpu::HWY_NAMESPACE {

HWY_FLATTEN void gather_row(Gather op, std::int64_t row) {
  const Array out = op.out + row * op.width;
  for_lanes(op.width, [&](Lanes at) {
    Real sum = real(0);
    for (std::int64_t pick = row * op.picks; pick < (row + 1) * op.picks; ++pick) {
      if (op.indices[pick] >= 0) {
        sum = fused(at.load(op.table + op.indices[pick] * op.width),
                    real(op.weights == nullptr ? 1 : op.weights[pick]), sum);
      }
    }
    at.store(fused(sum, real(op.scale), op.accumulate ? at.load(out) : real(0)), out);
  });
}

HWY_FLATTEN void add_scaled(Array addend, float factor, Array sum, std::int64_t count) {
  for_lanes(count,
            [&](Lanes at) { at.store(fused(at.load(addend), real(factor), at.load(sum)), sum); });
}

HWY_FLATTEN float dot(Array left, Array right, std::int64_t count) {
  Real sum = real(0);
  for_lanes(count, [&](Lanes at) { sum = fused(at.load(left), at.load(right), sum); });
  return sum_of(sum);
}

}  // namespace backstay::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backstay::kernels::cpu {

HWY_EXPORT(gather_row);
HWY_EXPORT(add_scaled);
HWY_EXPORT(dot);

void run(const Gather& op) {
  const bool copies = op.picks == 1 && op.weights == nullptr && op.scale == 1 && !op.accumulate &&
                      op.table.type == op.out.type;
  parallel_rows(op.rows, op.width, [&](std::int64_t row) {
    if (copies && op.indices[row] >= 0) {
      std::memcpy((op.out + row * op.width).data, (op.table + op.indices[row] * op.width).data,
                  op.width * size_of(op.out.type));
    } else {
      HWY_DYNAMIC_DISPATCH(gather_row)(op, row);
    }
  });
}

// Indices repeat, so tasks divide the columns and each adds the rows in order.
void run(const GatherBackward& op) {
  constexpr std::int64_t kColumns = 128;
  const Gather& forward = op.forward;
  parallel_ranges(forward.width, kColumns, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = 0; row < forward.rows; ++row) {
      if (forward.indices[row] >= 0) {
        const Array from = op.out_gradient + (row * forward.width + begin);
        const Array to = op.table_gradient + (forward.indices[row] * forward.width + begin);
        HWY_DYNAMIC_DISPATCH(add_scaled)(from, forward.scale, to, end - begin);
      }
    }
  });
}

void run(const GatherWeightsBackward& op) {
  const Gather& forward = op.forward;
  parallel_rows(forward.rows * forward.picks, forward.width, [&](std::int64_t pick) {
    op.weights_gradient[pick] = 0;
    if (forward.indices[pick] >= 0) {
      const Array from = op.out_gradient + pick / forward.picks * forward.width;
      const Array picked = forward.table + forward.indices[pick] * forward.width;
      op.weights_gradient[pick] =
          forward.scale * HWY_DYNAMIC_DISPATCH(dot)(from, picked, forward.width);
    }
  });
}

}  // namespace backstay::kernels::cpu
#endif
