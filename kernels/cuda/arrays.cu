#include <algorithm>

#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/run.h"

namespace backstay::kernels::cuda {
namespace {

__global__ void convert(Convert op) {
  with_own_pack(1, op.count, [&](std::int64_t, Columns at) { at.store(at.load(op.in), op.out); });
}

__global__ void fill_normal(FillNormal op) {
  with_own_pack(1, op.count, [&](std::int64_t, Columns at) {
    Pack pack;
    for_lanes([&](int i) {
      const std::uint64_t counter = op.first + at.first + i;
      pack[i] = fused(normal(op.key, word(counter), word(counter >> 32)), op.deviation, op.mean);
    });
    at.store(pack, op.out);
  });
}

__global__ void sum_parts(Sum op, double* parts) {
  const std::int64_t stride = std::int64_t{gridDim.x} * kThreads * kPack;
  double total = 0;
  for (std::int64_t first = (block_index() * kThreads + thread_in_block()) * kPack;
       first < op.count; first += stride) {
    const Pack pack = Columns(first, op.count).load(op.values);
    float sum = 0;
    for_lanes([&](int i) { sum += op.squares ? pack[i] * pack[i] : pack[i]; });
    total += sum;
  }
  total = block_sum(total);
  if (thread_in_block() == 0) {
    parts[block_index()] = total;
  }
}

__global__ void add_parts(const double* parts, std::int64_t count, double* total) {
  double sum = 0;
  for (std::int64_t part = thread_in_block(); part < count; part += kThreads) {
    sum += parts[part];
  }
  sum = block_sum(sum);
  if (thread_in_block() == 0) {
    *total += sum;
  }
}

}  // namespace

void run(const Zero& op, Queue& queue) {
  check(cudaMemsetAsync(op.out.data, 0, op.count * size_of(op.out.type), queue.stream()),
        "clear an array");
}

void run(const Convert& op, Queue& queue) {
  launch(convert, blocks_for(1, op.count), queue, op);
}

void run(const FillNormal& op, Queue& queue) {
  launch(fill_normal, blocks_for(1, op.count), queue, op);
}

void run(const Sum& op, Queue& queue) {
  // A constant, so that the order of the additions doesn't depend on the GPU.
  constexpr std::int64_t kMostParts = 1024;
  const std::int64_t count = std::min(blocks_for(1, op.count), kMostParts);
  auto* const parts = static_cast<double*>(queue.scratch(kMostParts * sizeof(double)));
  launch(sum_parts, count, queue, op, parts);
  launch(add_parts, 1, queue, parts, count, op.total);
}

}  // namespace backstay::kernels::cuda
