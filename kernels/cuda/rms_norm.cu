#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/run.h"

namespace backstay::kernels::cuda {
namespace {

// The rows whose shares of the weight's gradient one block adds up.
constexpr std::int64_t kRowsInPart = 16;

__global__ void norm_forward(RmsNorm op) {
  const std::int64_t row = block_index() * op.width;
  float squares = 0;
  for_columns(op.width, [&](Columns at) {
    Pack sum = at.load(op.branch, row);
    if (op.residual.data != nullptr) {
      sum = sum + at.load(op.residual, row);
    }
    at.store(sum, op.sum, row);
    for_lanes([&](int i) {
      const float stored = rounded(sum[i], op.sum.type);
      squares = fused(stored, stored, squares);
    });
  });
  const float inverse_rms = 1 / sqrt(block_sum(squares) / op.width + op.epsilon);
  if (thread_in_block() == 0) {
    op.inverse_rms[block_index()] = inverse_rms;
  }
  for_columns(op.width, [&](Columns at) {
    Pack out = at.load(op.sum, row);
    const Pack weight = at.load(op.weight);
    for_lanes([&](int i) { out[i] = out[i] * inverse_rms * weight[i]; });
    at.store(out, op.out, row);
  });
}

// Adds the row's share of the weight's gradient to the block's part, or starts the part with it.
__device__ void backward_row(const RmsNormBackward& op, std::int64_t index, Array parts) {
  const RmsNorm& forward = op.forward;
  const std::int64_t row = index * forward.width;
  const std::int64_t part = block_index() * forward.width;
  const float inverse_rms = forward.inverse_rms[index];
  float products = 0;
  for_columns(forward.width, [&](Columns at) {
    Pack share = at.load(op.out_gradient, row);
    const Pack sum = at.load(forward.sum, row);
    const Pack weight = at.load(forward.weight);
    for_lanes([&](int i) {
      share[i] = share[i] * sum[i] * inverse_rms;
      products = fused(share[i], weight[i], products);
    });
    at.store(index % kRowsInPart == 0 ? share : at.load(parts, part) + share, parts, part);
  });
  const float projection = block_sum(products) / forward.width;
  for_columns(forward.width, [&](Columns at) {
    const Pack from = at.load(op.out_gradient, row);
    const Pack sum = at.load(forward.sum, row);
    const Pack weight = at.load(forward.weight);
    Pack gradient = at.load(op.sum_gradient, row);
    for_lanes([&](int i) {
      gradient[i] +=
          rms_norm_gradient(from[i] * weight[i], sum[i] * inverse_rms, projection, inverse_rms);
    });
    at.store(gradient, op.sum_gradient, row);
  });
}

__global__ void norm_backward(RmsNormBackward op, Array parts) {
  const std::int64_t top = block_index() * kRowsInPart;
  for (std::int64_t row = top; row < top + kRowsInPart && row < op.forward.rows; ++row) {
    backward_row(op, row, parts);
  }
}

// A block adds up one pack's columns of all the parts.
__global__ void add_weight_gradient(Array parts, std::int64_t count, std::int64_t width,
                                    Array gradient) {
  const Columns at(block_index() * kPack, width);
  Pack sum;
  for (std::int64_t part = thread_in_block(); part < count; part += kThreads) {
    sum = sum + at.load(parts, part * width);
  }
  for_lanes([&](int i) { sum[i] = block_sum(sum[i]); });
  if (thread_in_block() == 0) {
    at.store(at.load(gradient) + sum, gradient);
  }
}

}  // namespace

void run(const RmsNorm& op, Queue& queue) {
  launch(norm_forward, op.rows, queue, op);
}

void run(const RmsNormBackward& op, Queue& queue) {
  const std::int64_t width = op.forward.width;
  const std::int64_t count = divide_up(op.forward.rows, kRowsInPart);
  const Array parts = {queue.scratch(count * width * sizeof(float))};
  launch(norm_backward, count, queue, op, parts);
  launch(add_weight_gradient, divide_up(width, kPack), queue, parts, count, width,
         op.weight_gradient);
}

}  // namespace backstay::kernels::cuda
