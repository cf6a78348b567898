#include <hwy/cache_control.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "base/bytes.h"
#include "base/checksum.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/run.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/arrays.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace backstay::kernels::cpu::HWY_NAMESPACE {

HWY_FLATTEN void copy_range(Array in, Array out, std::int64_t count) {
  for_lanes(count, [&](Lanes at) { at.store(at.load(in), out); });
}

HWY_FLATTEN void add_range(Array addend, Array sum, std::int64_t count) {
  for_lanes(count, [&](Lanes at) { at.store(at.load(sum) + at.load(addend), sum); });
}

HWY_FLATTEN float sum_range(Array values, std::int64_t count, bool squares) {
  Real total = real(0);
  for_lanes(count, [&](Lanes at) {
    constexpr std::int64_t kAhead = 1024;
    hwy::Prefetch(static_cast<const std::byte*>((values + at.first).data) + kAhead * sizeof(float));
    const Real value = at.load(values);
    total += squares ? value * value : value;
  });
  return sum_of(total);
}

HWY_FLATTEN void fill_range(FillNormal op, std::int64_t begin, std::int64_t end) {
  for_lanes(end - begin, [&](Lanes at) {
    const std::uint64_t counter = op.first + begin + at.first;
    const Word low = word(counter) + hn::Iota(kWords, 0);
    const Word carry = hn::IfThenElseZero(low < word(counter), word(1));
    const Real value = normal(op.key, low, word(counter >> 32) + carry);
    at.store(fused(value, real(op.deviation), real(op.mean)), op.out + begin);
  });
}

}  // namespace backstay::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backstay::kernels::cpu {

HWY_EXPORT(copy_range);
HWY_EXPORT(add_range);
HWY_EXPORT(sum_range);
HWY_EXPORT(fill_range);

constexpr std::int64_t kGrain = 16384;

void copy(Array in, Array out, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(copy_range)(in, out, count);
}

void add(Array addend, Array sum, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(add_range)(addend, sum, count);
}

void add_up_rows(std::int64_t rows, std::int64_t width, std::span<const Array> totals,
                 const std::function<void(std::int64_t, float*)>& share) {
  constexpr std::int64_t kRows = 32;
  const std::int64_t tasks = divide_up(rows, kRows);
  const std::int64_t part_size = std::ssize(totals) * width;
  float* const parts = shared_scratch(tasks * part_size);
  parallel_ranges(rows, kRows, [&](std::int64_t begin, std::int64_t end) {
    float* const part = parts + begin / kRows * part_size;
    std::fill_n(part, part_size, 0.0F);
    for (std::int64_t row = begin; row < end; ++row) {
      share(row, part);
    }
  });
  for (std::int64_t index = 0; index < tasks * std::ssize(totals); ++index) {
    add({parts + index * width}, totals[index % totals.size()], width);
  }
}

void run(const Zero& op) {
  parallel_ranges(op.count, 16 * kGrain, [&](std::int64_t begin, std::int64_t end) {
    std::memset((op.out + begin).data, 0, (end - begin) * size_of(op.out.type));
  });
}

void run(const Convert& op) {
  parallel_ranges(op.count, kGrain, [&](std::int64_t begin, std::int64_t end) {
    copy(op.in + begin, op.out + begin, end - begin);
  });
}

// Long runs are cut into pieces, and short ones share a task.
void run(const Copy& op) {
  const std::int64_t pieces = divide_up(op.width, kGrain);
  const std::int64_t longest = std::clamp<std::int64_t>(op.width, 1, kGrain);
  parallel_rows(op.blocks * op.rows * pieces, longest, [&](std::int64_t task) {
    const std::int64_t line = task / pieces;
    const std::int64_t first = task % pieces * kGrain;
    const std::int64_t count = std::min(kGrain, op.width - first);
    const auto piece_of = [&](const Copy::Side& side) {
      return side.array +
             (line / op.rows * side.block_stride + line % op.rows * side.row_stride + first);
    };
    if (op.accumulate) {
      add(piece_of(op.from), piece_of(op.to), count);
    } else {
      std::memcpy(piece_of(op.to).data, piece_of(op.from).data, count * size_of(op.to.array.type));
    }
  });
}

void run(const FillNormal& op) {
  parallel_ranges(op.count, kGrain, [&](std::int64_t begin, std::int64_t end) {
    HWY_DYNAMIC_DISPATCH(fill_range)(op, begin, end);
  });
}

void run(const Sum& op) {
  std::vector<float> parts(divide_up(op.count, kGrain));
  parallel_ranges(op.count, kGrain, [&](std::int64_t begin, std::int64_t end) {
    parts[begin / kGrain] =
        HWY_DYNAMIC_DISPATCH(sum_range)(op.values + begin, end - begin, op.squares);
  });
  *op.total = std::accumulate(parts.begin(), parts.end(), *op.total);
}

void run(const SumRows& op) {
  add_up_rows(op.rows, op.width, {&op.totals, 1}, [&](std::int64_t row, float* part) {
    add(op.values + row * op.width, {part}, op.width);
  });
}

void run(const Checksum& op) {
  const Bytes bytes(static_cast<const std::byte*>(op.data), op.chunks * op.chunk_bytes);
  parallel_for(op.chunks, [&](std::int64_t chunk) {
    op.checksums[chunk] = checksum(bytes.subspan(chunk * op.chunk_bytes, op.chunk_bytes));
  });
}

}  // namespace backstay::kernels::cpu
#endif
