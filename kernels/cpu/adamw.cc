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

HWY_INLINE void read_ahead(const float* next) {
  constexpr std::int64_t kAhead = 512;
  hwy::Prefetch(next + kAhead);
}

// Writes one part of the new state in whole vectors, and reads ahead in the old one. The loop waits
// on memory, which leaves time for the checksums.
class PartWriter {
 public:
  HWY_INLINE PartWriter(const AdamW& op, std::int64_t first_word)
      : from_(static_cast<const float*>(op.from) + first_word),
        to_(static_cast<float*>(op.to) + first_word),
        summed_(op.checksums != nullptr) {}

  HWY_INLINE Array old(DType type) const { return {const_cast<float*>(from_), type}; }

  // `first` counts the part's 4-byte words.
  template <std::int64_t kCount>
  HWY_INLINE void write(const float* words, std::int64_t first) {
    constexpr std::int64_t kPage = 4 * kKiB / sizeof(float);
    if (first % kPage == 0) {
      // A virtual machine's pages may be small, so addresses are translated ahead too.
      hwy::Prefetch(from_ + first + 2 * kPage);
      hwy::Prefetch(to_ + first + 2 * kPage);
    }
#pragma GCC unroll 2
    for (std::int64_t at = 0; at < kCount; at += kLanes) {
      const Real vector = hn::LoadU(kReals, words + at);
      read_ahead(from_ + first + at);
      if (to_ == from_) {
        hn::Store(vector, kReals, to_ + first + at);
      } else {
        // Writing past the cache saves reading the slot's old contents.
        hn::Stream(vector, kReals, to_ + first + at);
      }
      if (summed_) {
        sum_.add(vector);
      }
    }
  }

  HWY_INLINE void finish_checksum(std::uint32_t* checksums, std::int64_t index) {
    if (summed_) {
      checksums[index] = sum_.finish();
      sum_ = RunningChecksum();
    }
  }

 private:
  const float* const from_;
  float* const to_;
  const bool summed_;
  RunningChecksum sum_;
};

template <DType kMoments, DType kWeights>
class ChunkUpdate {
 public:
  HWY_INLINE explicit ChunkUpdate(const AdamW& op) : op_(op) {}

  HWY_INLINE void run(std::int64_t chunk) {
    const std::int64_t length = op_.chunk_size / kPerWord;
    for (std::int64_t piece = chunk * kPerWord; piece < (chunk + 1) * kPerWord; ++piece) {
      for (std::int64_t at = piece * length; at < (piece + 1) * length; at += kStride) {
        update(at);
      }
      masters_.finish_checksum(op_.checksums, piece);
    }
    firsts_.finish_checksum(op_.checksums, kPerWord * op_.chunks + chunk);
    seconds_.finish_checksum(op_.checksums, (kPerWord + 1) * op_.chunks + chunk);
    hwy::FlushStream();
    if (op_.not_finite != nullptr && !hn::AllTrue(kReals, hn::Eq(poison_, real(0)))) {
      __atomic_store_n(op_.not_finite, 1, __ATOMIC_RELAXED);
    }
  }

 private:
  static constexpr std::int64_t kPerWord = sizeof(float) / size_of(kMoments);
  // Enough to fill a vector of 16-bit numbers. Half a cache line is slow to write past the cache.
  static constexpr std::int64_t kStride = 2 * kLanes;

  HWY_INLINE void update(std::int64_t first) {
    AdamFactors factors = op_.factors;
    factors.retained = first < op_.decayed ? factors.retained : 1;
    const auto* const gradient = static_cast<const float*>(op_.gradient.data);
    float masters[kStride];
    float firsts[kStride];
    float seconds[kStride];
    float weights[kStride];
#pragma GCC unroll 2
    for (std::int64_t offset = 0; offset < kStride; offset += kLanes) {
      const std::int64_t at = first + offset;
      read_ahead(gradient + at);
      const AdamElement old = {load_whole(masters_.old(DType::f32), at),
                               load_whole(firsts_.old(kMoments), at),
                               load_whole(seconds_.old(kMoments), at)};
      AdamElement next = adamw(old, hn::LoadU(kReals, gradient + at), factors);
      if constexpr (kMoments == DType::bf16) {
        next.second_moment = dithered_second_moment(next);
      }
      poison_ = poison_ + poison_of(next);
      store_whole(next.weight, {masters}, offset);
      store_whole(next.first_moment, {firsts, kMoments}, offset);
      store_whole(next.second_moment, {seconds, kMoments}, offset);
      store_whole(next.weight, {weights, kWeights}, offset);
    }
    masters_.write<kStride>(masters, first);
    firsts_.write<kStride / kPerWord>(firsts, first / kPerWord);
    seconds_.write<kStride / kPerWord>(seconds, first / kPerWord);
    write_weights(weights, static_cast<float*>((Array{op_.weights.data, kWeights} + first).data));
  }

  HWY_INLINE void write_weights(const float* words, float* to) const {
    constexpr std::int64_t kCount = kStride * size_of(kWeights) / sizeof(float);
#pragma GCC unroll 2
    for (std::int64_t at = 0; at < kCount; at += kLanes) {
      if (stream_weights_) {
        hn::Stream(hn::LoadU(kReals, words + at), kReals, to + at);
      } else {
        hn::StoreU(hn::LoadU(kReals, words + at), kReals, to + at);
      }
    }
  }

  const AdamW op_;
  const std::int64_t count_ = op_.chunks * op_.chunk_size;
  // Weights that no cache could hold are written past it too.
  const bool stream_weights_ = count_ > std::int64_t{16 * kMiB} &&
                               reinterpret_cast<std::uintptr_t>(op_.weights.data) % 64 == 0;
  PartWriter masters_{op_, 0};
  PartWriter firsts_{op_, count_};
  PartWriter seconds_{op_, count_ + count_ / kPerWord};
  Real poison_ = real(0);
};

template <DType kWeights>
HWY_INLINE void update_chunk_of(const AdamW& op, std::int64_t chunk) {
  if (op.moments == DType::f32) {
    ChunkUpdate<DType::f32, kWeights>(op).run(chunk);
  } else {
    ChunkUpdate<DType::bf16, kWeights>(op).run(chunk);
  }
}

HWY_FLATTEN void update_chunk(const AdamW& op, std::int64_t chunk) {
  if (op.weights.type == DType::bf16) {
    update_chunk_of<DType::bf16>(op, chunk);
  } else if (op.weights.type == DType::f16) {
    update_chunk_of<DType::f16>(op, chunk);
  } else {
    update_chunk_of<DType::f32>(op, chunk);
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
