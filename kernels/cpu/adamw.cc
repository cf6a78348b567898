// Adds the instruction set that has carry-less products of whole vectors.
#define HWY_WANT_AVX3_DL

#include <hwy/cache_control.h>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/run.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/adamw.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/running_checksum-inl.h"

HWY_BEFORE_NAMESPACE();
namespace backstay::kernels::cpu::HWY_NAMESPACE {

// The loop waits on memory, which leaves time for the checksums.
HWY_FLATTEN void update_chunk(const AdamW& shared, std::int64_t chunk) {
  constexpr std::int64_t kAhead = 512;
  constexpr std::int64_t kPage = 4 * kKiB / sizeof(float);
  const AdamW op = shared;
  const std::int64_t stride = op.chunks * op.chunk_size;
  // Weights that no cache could hold are written past it too.
  const bool stream_weights = op.weights.type == DType::bf16 && stride > std::int64_t{16 * kMiB} &&
                              reinterpret_cast<std::uintptr_t>(op.weights.data) % 64 == 0;
  AdamFactors factors = op.factors;
  RunningChecksum sums[AdamW::kParts];
  Real poison = real(0);
  for (std::int64_t at = chunk * op.chunk_size; at < (chunk + 1) * op.chunk_size; at += kLanes) {
    factors.retained = at < op.decayed ? op.factors.retained : 1;
    const float* from = op.from + at;
    const AdamElement old = {hn::Load(kReals, from), hn::Load(kReals, from + stride),
                             hn::Load(kReals, from + 2 * stride)};
    const AdamElement next = adamw(old, load_whole(op.gradient, at), factors);
    poison = poison + poison_of(next);
    if (stream_weights) {
      hn::Stream(to_bf16(next.weight), kHalves, static_cast<std::uint16_t*>(op.weights.data) + at);
    } else {
      store_whole(next.weight, op.weights, at);
    }
    const Real parts[] = {next.weight, next.first_moment, next.second_moment};
#pragma GCC unroll 3
    for (int part = 0; part < AdamW::kParts; ++part) {
      hwy::Prefetch(from + part * stride + kAhead);
      if (at % kPage == 0) {
        // A virtual machine's pages may be small, so addresses are translated ahead too.
        hwy::Prefetch(from + part * stride + 2 * kPage);
        hwy::Prefetch(op.to + part * stride + at + 2 * kPage);
      }
      if (op.to == op.from) {
        hn::Store(parts[part], kReals, op.to + part * stride + at);
      } else {
        // Writing past the cache saves reading the slot's old contents.
        hn::Stream(parts[part], kReals, op.to + part * stride + at);
      }
      if (op.checksums != nullptr) {
        sums[part].add(parts[part]);
      }
    }
  }
  hwy::FlushStream();
  if (op.not_finite != nullptr && !hn::AllTrue(kReals, hn::Eq(poison, real(0)))) {
    __atomic_store_n(op.not_finite, 1, __ATOMIC_RELAXED);
  }
  if (op.checksums != nullptr) {
#pragma GCC unroll 3
    for (int part = 0; part < AdamW::kParts; ++part) {
      op.checksums[part * op.chunks + chunk] = sums[part].finish();
    }
  }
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
