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

void run(const Checksum& op) {
  const Bytes bytes(static_cast<const std::byte*>(op.data), op.chunks * op.chunk_bytes);
  parallel_for(op.chunks, [&](std::int64_t chunk) {
    op.checksums[chunk] = checksum(bytes.subspan(chunk * op.chunk_bytes, op.chunk_bytes));
  });
}

}  // namespace backstay::kernels::cpu
#endif
