#include <algorithm>

#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/run.h"

namespace backstay::kernels::cuda {
namespace {

// The rows that one thread adds up.
constexpr std::int64_t kRowsInPart = 32;

__global__ void convert(Convert op) {
  with_own_pack(1, op.count, [&](std::int64_t, Columns at) { at.store(at.load(op.in), op.out); });
}

__global__ void copy(Copy op) {
  with_own_pack(op.blocks * op.rows, op.width, [&](std::int64_t line, Columns at) {
    const auto start_in = [&](const Copy::Side& side) {
      return line / op.rows * side.block_stride + line % op.rows * side.row_stride;
    };
    const Pack pack = at.load(op.from.array, start_in(op.from));
    const std::int64_t to = start_in(op.to);
    at.store(op.accumulate ? at.load(op.to.array, to) + pack : pack, op.to.array, to);
  });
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

__global__ void sum_rows_in_parts(SumRows op, std::int64_t count, Array parts) {
  with_own_pack(count, op.width, [&](std::int64_t part, Columns at) {
    const std::int64_t top = part * kRowsInPart;
    Pack sum;
    for (std::int64_t row = top; row < top + kRowsInPart && row < op.rows; ++row) {
      sum = sum + at.load(op.values, row * op.width);
    }
    at.store(sum, parts, part * op.width);
  });
}

// A block adds up one pack's columns of all the rows.
__global__ void sum_columns(SumRows op) {
  const Columns at(block_index() * kPack, op.width);
  Pack sum;
  for (std::int64_t row = thread_in_block(); row < op.rows; row += kThreads) {
    sum = sum + at.load(op.values, row * op.width);
  }
  for_lanes([&](int i) { sum[i] = block_sum(sum[i]); });
  if (thread_in_block() == 0) {
    at.store(at.load(op.totals) + sum, op.totals);
  }
}

__global__ void set_number(std::uint64_t value, std::uint64_t* to) {
  if (thread_in_block() == 0) {
    *to = value;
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

void run(const Copy& op, Queue& queue) {
  launch(copy, blocks_for(op.blocks * op.rows, op.width), queue, op);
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

void run(const SumRows& op, Queue& queue) {
  const std::int64_t count = divide_up(op.rows, kRowsInPart);
  const Array parts = {queue.scratch(count * op.width * sizeof(float))};
  launch(sum_rows_in_parts, blocks_for(count, op.width), queue, op, count, parts);
  sum_few_rows({parts, op.totals, count, op.width}, queue);
}

void sum_few_rows(const SumRows& op, Queue& queue) {
  launch(sum_columns, divide_up(op.width, kPack), queue, op);
}

void store_number(std::uint64_t value, std::uint64_t* to, Queue& queue) {
  launch(set_number, 1, queue, value, to);
}

}  // namespace backstay::kernels::cuda
