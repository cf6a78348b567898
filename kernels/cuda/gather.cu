#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/run.h"

namespace backstay::kernels::cuda {
namespace {

__device__ Pack fused_packs(const Pack& values, float factor, Pack addend) {
  for_lanes([&](int i) { addend[i] = fused(values[i], factor, addend[i]); });
  return addend;
}

__global__ void gather(Gather op) {
  with_own_pack(op.rows, op.width, [&](std::int64_t row, Columns at) {
    Pack sum;
    for (std::int64_t pick = row * op.picks; pick < (row + 1) * op.picks; ++pick) {
      if (op.indices[pick] >= 0) {
        const Pack picked = at.load(op.table, op.indices[pick] * op.width);
        sum = fused_packs(picked, op.weights == nullptr ? 1 : op.weights[pick], sum);
      }
    }
    const Pack old = op.accumulate ? at.load(op.out, row * op.width) : Pack();
    at.store(fused_packs(sum, op.scale, old), op.out, row * op.width);
  });
}

// Indices repeat. The block of an index's first row adds up all its rows, in order, so nothing
// needs an atomic or a sort.
__global__ void gather_backward(Gather op, Array out_gradient, Array table_gradient) {
  const std::int32_t index = op.indices[block_index()];
  bool skipped = index < 0;
  for (std::int64_t row = thread_in_block(); row < block_index(); row += kThreads) {
    skipped |= op.indices[row] == index;
  }
  if (__syncthreads_or(skipped) != 0) {
    return;
  }
  // A warp stays together for its ballots, even if some of its threads have no columns.
  const int lane = thread_in_block() % kWarp;
  for (std::int64_t warp_first = (thread_in_block() - lane) * kPack; warp_first < op.width;
       warp_first += kThreads * kPack) {
    const Columns at(warp_first + lane * kPack, op.width);
    Pack sum = at.load(table_gradient, index * op.width);
    for (std::int64_t top = block_index(); top < op.rows; top += kWarp) {
      const bool same = top + lane < op.rows && op.indices[top + lane] == index;
      for (unsigned rows = __ballot_sync(kWholeWarp, same); rows != 0; rows &= rows - 1) {
        sum = fused_packs(at.load(out_gradient, (top + __ffs(rows) - 1) * op.width), op.scale, sum);
      }
    }
    at.store(sum, table_gradient, index * op.width);
  }
}

// A block has one pick.
__global__ void weights_backward(Gather op, Array out_gradient, float* weights_gradient) {
  const std::int32_t index = op.indices[block_index()];
  float dot = 0;
  for_columns(index < 0 ? 0 : op.width, [&](Columns at) {
    const Pack from = at.load(out_gradient, block_index() / op.picks * op.width);
    const Pack picked = at.load(op.table, index * op.width);
    for_lanes([&](int i) { dot = fused(from[i], picked[i], dot); });
  });
  dot = block_sum(dot);
  if (thread_in_block() == 0) {
    weights_gradient[block_index()] = op.scale * dot;
  }
}

}  // namespace

void run(const Gather& op, Queue& queue) {
  launch(gather, blocks_for(op.rows, op.width), queue, op);
}

void run(const GatherBackward& op, Queue& queue) {
  launch(gather_backward, op.forward.rows, queue, op.forward, op.out_gradient, op.table_gradient);
}

void run(const GatherWeightsBackward& op, Queue& queue) {
  launch(weights_backward, op.forward.rows * op.forward.picks, queue, op.forward, op.out_gradient,
         op.weights_gradient);
}

}  // namespace backstay::kernels::cuda
