#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/run.h"

namespace backstay::kernels::cuda {
namespace {

// The rows whose shares of the weight's gradient one block adds up.
constexpr std::int64_t kRowsInPart = 16;

// This thread's share, in a pass of its own, which a large mean can't spoil.
__device__ float squares_about(float mean, const Norm& op, std::int64_t row) {
  float squares = 0;
  for_columns(op.width, [&](Columns at) {
    const Pack sum = at.load(op.sum, row);
    for_lanes([&](int i) {
      const float centered = i < at.count ? sum[i] - mean : 0;
      squares = fused(centered, centered, squares);
    });
  });
  return squares;
}

__global__ void norm_forward(Norm op) {
  const std::int64_t row = block_index() * op.width;
  float total = 0;
  float squares = 0;
  for_columns(op.width, [&](Columns at) {
    Pack sum = at.load(op.branch, row);
    if (op.residual.data != nullptr) {
      sum = sum + at.load(op.residual, row);
    }
    at.store(sum, op.sum, row);
    for_lanes([&](int i) {
      const float stored = rounded(sum[i], op.sum.type);
      total += stored;
      squares = fused(stored, stored, squares);
    });
  });
  float mean = 0;
  if (op.mean != nullptr) {
    mean = block_sum(total) / op.width;
    squares = squares_about(mean, op, row);
  }
  const float inverse_deviation = 1 / sqrt(block_sum(squares) / op.width + op.epsilon);
  if (thread_in_block() == 0) {
    op.inverse_deviation[block_index()] = inverse_deviation;
    if (op.mean != nullptr) {
      op.mean[block_index()] = mean;
    }
  }
  for_columns(op.width, [&](Columns at) {
    Pack out = at.load(op.sum, row);
    const Pack weight = at.load(op.weight);
    for_lanes([&](int i) {
      out[i] = (out[i] - mean) * inverse_deviation * (weight[i] + op.weight_offset);
    });
    at.store(op.bias.data == nullptr ? out : out + at.load(op.bias), op.out, row);
  });
}

// Adds the row's share of the weight's gradient to the block's part, or starts the part with it.
__device__ void backward_row(const NormBackward& op, std::int64_t index, Array parts) {
  const Norm& forward = op.forward;
  const std::int64_t row = index * forward.width;
  const std::int64_t part = block_index() * forward.width;
  const float mean = forward.mean == nullptr ? 0 : forward.mean[index];
  const float inverse_deviation = forward.inverse_deviation[index];
  float weighted = 0;
  float products = 0;
  for_columns(forward.width, [&](Columns at) {
    Pack share = at.load(op.out_gradient, row);
    const Pack sum = at.load(forward.sum, row);
    const Pack weight = at.load(forward.weight);
    for_lanes([&](int i) {
      weighted = fused(share[i], weight[i] + forward.weight_offset, weighted);
      share[i] = share[i] * (sum[i] - mean) * inverse_deviation;
      products = fused(share[i], weight[i] + forward.weight_offset, products);
    });
    at.store(index % kRowsInPart == 0 ? share : at.load(parts, part) + share, parts, part);
  });
  const float center = forward.mean == nullptr ? 0 : block_sum(weighted) / forward.width;
  const float projection = block_sum(products) / forward.width;
  for_columns(forward.width, [&](Columns at) {
    const Pack from = at.load(op.out_gradient, row);
    const Pack sum = at.load(forward.sum, row);
    const Pack weight = at.load(forward.weight);
    Pack gradient = at.load(op.sum_gradient, row);
    for_lanes([&](int i) {
      gradient[i] +=
          norm_gradient(from[i] * (weight[i] + forward.weight_offset),
                        (sum[i] - mean) * inverse_deviation, center, projection, inverse_deviation);
    });
    at.store(gradient, op.sum_gradient, row);
  });
}

__global__ void norm_backward(NormBackward op, Array parts) {
  const std::int64_t top = block_index() * kRowsInPart;
  for (std::int64_t row = top; row < top + kRowsInPart && row < op.forward.rows; ++row) {
    backward_row(op, row, parts);
  }
}

}  // namespace

void run(const Norm& op, Queue& queue) {
  launch(norm_forward, op.rows, queue, op);
}

void run(const NormBackward& op, Queue& queue) {
  const std::int64_t width = op.forward.width;
  const std::int64_t count = divide_up(op.forward.rows, kRowsInPart);
  const Array parts = {queue.scratch(count * width * sizeof(float))};
  launch(norm_backward, count, queue, op, parts);
  sum_few_rows({parts, op.weight_gradient, count, width}, queue);
  if (op.forward.bias) {
    run(SumRows{op.out_gradient, op.bias_gradient, op.forward.rows, width}, queue);
  }
}

}  // namespace backstay::kernels::cuda
