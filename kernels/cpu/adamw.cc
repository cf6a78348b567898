#include <hwy/cache_control.h>

#include <algorithm>
#include <array>

#include "base/checksum.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/run.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/adamw.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace backstay::kernels::cpu::HWY_NAMESPACE {

// Results are checksummed a block at a time from a copy in the first-level cache, while the
// prefetches for later blocks are in flight.
constexpr std::int64_t kBlock = 1024;
constexpr std::int64_t kAhead = 512;

using Block = float[AdamW::kParts][kBlock];

HWY_FLATTEN void update_block(const AdamW& shared, std::int64_t first, std::int64_t count,
                              Block& results) {
  const AdamW op = shared;
  const std::int64_t stride = op.chunks * op.chunk_size;
  AdamFactors factors = op.factors;
  for (std::int64_t index = 0; index < count; index += kLanes) {
    const std::int64_t at = first + index;
    factors.retained = at < op.decayed ? op.factors.retained : 1;
    const float* from = op.from + at;
    const AdamElement old = {hn::Load(kReals, from), hn::Load(kReals, from + stride),
                             hn::Load(kReals, from + 2 * stride)};
    const AdamElement next = adamw(old, load_whole(op.gradient, at), factors);
    store_whole(next.weight, op.weights, at);
    const Real parts[] = {next.weight, next.first_moment, next.second_moment};
#pragma GCC unroll 3
    for (int part = 0; part < AdamW::kParts; ++part) {
      hwy::Prefetch(from + part * stride + kAhead);
      hn::Store(parts[part], kReals, &results[part][index]);
      if (op.to == op.from) {
        hn::Store(parts[part], kReals, op.to + part * stride + at);
      } else {
        // Writing past the cache saves reading the slot's old contents.
        hn::Stream(parts[part], kReals, op.to + part * stride + at);
      }
    }
  }
}

void update_chunk(const AdamW& op, std::int64_t chunk) {
  HWY_ALIGN Block results;
  std::array<std::uint32_t, AdamW::kParts> sums = {};
  for (std::int64_t done = 0; done < op.chunk_size; done += kBlock) {
    const std::int64_t count = std::min(kBlock, op.chunk_size - done);
    update_block(op, chunk * op.chunk_size + done, count, results);
    for (int part = 0; op.checksums != nullptr && part < AdamW::kParts; ++part) {
      sums[part] = checksum(std::as_bytes(std::span(results[part], count)), sums[part]);
    }
  }
  for (int part = 0; op.checksums != nullptr && part < AdamW::kParts; ++part) {
    op.checksums[part * op.chunks + chunk] = sums[part];
  }
  hwy::FlushStream();
}

}  // namespace backstay::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backstay::kernels::cpu {

HWY_EXPORT(update_chunk);

void run(const AdamW& op) {
  parallel_for(op.chunks, [&](std::int64_t chunk) {
    HWY_DYNAMIC_DISPATCH(update_chunk)(op, chunk);
  });
}

}  // namespace backstay::kernels::cpu
#endif
