#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/run.h"
#include "kernels/routing.h"

namespace backstay::kernels::cuda {
namespace {

// Of the first `used` logits of the row that the block shares.
__device__ Powers powers_of_row(Array logits, std::int64_t row, std::int64_t used) {
  Powers own;
  for_columns(used, [&](Columns at) {
    Pack pack = at.load(logits, row);
    float most = -INFINITY;
    for_lanes([&](int i) {
      pack[i] = i < at.count ? pack[i] : -INFINITY;
      most = fmaxf(most, pack[i]);
    });
    own.raise_to(most);
    for_lanes([&](int i) { own.add(pack[i]); });
  });
  return block_powers(own);
}

__global__ void log_sum_exp(LogSumExp op) {
  const Powers all = powers_of_row(op.logits, block_index() * op.width, op.used);
  if (thread_in_block() == 0) {
    op.out[block_index()] = all.log_sum_exp();
  }
}

// A block reads its row once for the softmax's total, and once more to replace it.
__global__ void cross_entropy(CrossEntropy op) {
  const std::int64_t row = block_index() * op.width;
  const std::int64_t target = op.targets[block_index()];
  const Powers all = op.part_count > 0 ? powers_of_parts(op, block_index())
                                       : powers_of_row(op.logits, row, op.used);
  if (thread_in_block() == 0) {
    op.losses[block_index()] =
        target < 0 ? 0 : log(all.total) + (all.most - load_one(op.logits, row + target));
  }
  __syncthreads();
  const float factor = op.scale / all.total;
  for_columns(op.width, [&](Columns at) {
    Pack pack = at.load(op.logits, row);
    for_lanes([&](int i) {
      const float excess = exp(pack[i] - all.most) - (at.first + i == target ? all.total : 0);
      pack[i] = at.first + i < op.used ? excess * factor : 0;
    });
    at.store(pack, op.logits, row);
  });
}

__device__ std::int64_t own_row() {
  return block_index() * kThreads + thread_in_block();
}

__global__ void route(Route op) {
  if (own_row() < op.rows) {
    route_row(op, own_row());
  }
}

__global__ void route_backward(RouteBackward op) {
  if (own_row() < op.forward.rows) {
    route_backward_row(op, own_row(), [&](std::int64_t expert, float gradient) {
      store_one(gradient, op.logits_gradient, own_row() * op.forward.experts + expert);
    });
  }
}

}  // namespace

void run(const LogSumExp& op, Queue& queue) {
  launch(log_sum_exp, op.rows, queue, op);
}

void run(const CrossEntropy& op, Queue& queue) {
  launch(cross_entropy, op.rows, queue, op);
}

void run(const Route& op, Queue& queue) {
  launch(route, divide_up(op.rows, kThreads), queue, op);
}

void run(const RouteBackward& op, Queue& queue) {
  launch(route_backward, divide_up(op.forward.rows, kThreads), queue, op);
}

}  // namespace backstay::kernels::cuda
