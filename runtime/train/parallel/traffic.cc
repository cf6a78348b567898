#include "runtime/train/parallel/traffic.h"

#include <algorithm>

namespace backstay::train {

using kernels::Stream;
using kernels::Window;

Traffic::Traffic(const TrainOptions& options, kernels::Device& device, Stream& compute,
                 const ParameterMap& map, std::span<const PoolArrays> pools)
    : compute_(compute),
      buckets_(map.buckets),
      pools_(pools),
      replicas_(options.layout.replicas),
      overlaps_weights_(options.overlap_weights || !device.is_host()),
      overlaps_gradients_(options.overlap_gradients || !device.is_host()),
      gathered_(overlaps_weights_ ? buckets_.size() : 0),
      handover_(device.create_event()),
      side_(overlaps_weights_ || overlaps_gradients_ ? device.create_stream(kernels::Urgency::high)
                                                     : nullptr) {
  std::ranges::generate(gathered_, [&] { return device.create_event(); });
  for (std::size_t pool = 0; pool < pools.size(); ++pool) {
    if (pools[pool].end > 0) {
      everything_.push_back({pool, {0, pools[pool].end}});
    }
  }
}

void Traffic::gather(Peers& peers) {
  if (!overlaps_weights_) {
    gather(everything_, peers, compute_);
    return;
  }
  order(compute_, *side_);
  for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    gather(buckets_[bucket], peers, *side_);
    side_->record(*gathered_[bucket]);
  }
}

void Traffic::await_weights(std::size_t bucket) {
  if (overlaps_weights_) {
    compute_.wait(*gathered_[bucket]);
  }
}

void Traffic::reduce(std::size_t bucket, Peers& peers) {
  if (overlaps_gradients_) {
    order(compute_, *side_);
    reduce(buckets_[bucket], peers, *side_);
  } else if (bucket == 0) {
    reduce(everything_, peers, compute_);
  }
}

void Traffic::await_gradients() {
  if (side_) {
    order(*side_, compute_);
  }
}

void Traffic::gather(std::span<const Extent> extents, Peers& peers, Stream& stream) {
  for (const auto& [index, window] : extents) {
    const PoolArrays& pool = pools_[index];
    const std::int64_t width = size_of(pool.weights.type);
    if (kernels::Communicator* holders = peers.of(pool.holders)) {
      holders->all_gather(stream, pool.weights.data, pool.run_size * width,
                          {window.begin * width, window.end * width});
    }
  }
}

void Traffic::reduce(std::span<const Extent> extents, Peers& peers, Stream& stream) {
  for (const auto& [index, window] : extents) {
    const PoolArrays& pool = pools_[index];
    if (kernels::Communicator* holders = peers.of(pool.holders)) {
      holders->reduce_scatter(stream, pool.gradients, pool.run_size, window);
    }
    const Window own = window.in_shard(pool.first / pool.run_size, pool.run_size);
    if (kernels::Communicator* twins = peers.of(Circle::twins);
        twins != nullptr && own.size() > 0) {
      // Each twin adds up one part and hands it round, so that all get the very same sums.
      constexpr std::int64_t kWidth = sizeof(float);
      const kernels::Array run = pool.gradients + pool.first;
      const Window in_run = {own.begin - pool.first, own.end - pool.first};
      const std::int64_t part = divide_up(pool.run_size, replicas_);
      twins->reduce_scatter(stream, run, part, in_run);
      twins->all_gather(stream, run.data, part * kWidth,
                        {in_run.begin * kWidth, in_run.end * kWidth});
    }
  }
}

// A wait is for what its event marks at the time, so one event serves for all.
void Traffic::order(Stream& earlier, Stream& later) {
  earlier.record(*handover_);
  later.wait(*handover_);
}

}  // namespace backstay::train
