#include "runtime/train/traffic.h"

#include <algorithm>
#include <utility>

namespace backstay::train {

using kernels::Window;

Traffic::Traffic(kernels::Device& device, kernels::Stream& compute, std::vector<Window> buckets,
                 kernels::Array weights, kernels::Array gradients, std::int64_t shard_size)
    : compute_(compute),
      // Bucket 0 is the first to be used and the last to be made, so it can stand for all.
      buckets_(device.is_host() ? std::vector{Window{0, buckets.front().end}} : std::move(buckets)),
      weights_(weights),
      gradients_(gradients),
      shard_size_(shard_size),
      gathered_(buckets_.size()),
      handover_(device.create_event()),
      stream_(device.create_stream(device.is_host() ? kernels::Urgency::normal
                                                    : kernels::Urgency::high)) {
  std::ranges::generate(gathered_, [&] { return device.create_event(); });
}

void Traffic::gather(Peers& peers) {
  order(compute_, *stream_);
  const std::int64_t element = size_of(weights_.type);
  for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    peers.all_gather(*stream_, weights_.data, shard_size_ * element,
                     {buckets_[bucket].begin * element, buckets_[bucket].end * element});
    stream_->record(*gathered_[bucket]);
  }
}

void Traffic::await_weights(std::size_t bucket) {
  if (bucket < buckets_.size()) {
    compute_.wait(*gathered_[bucket]);
  }
}

void Traffic::reduce(std::size_t bucket, Peers& peers) {
  if (bucket < buckets_.size()) {
    order(compute_, *stream_);
    peers.reduce_scatter(*stream_, static_cast<float*>(gradients_.data), shard_size_,
                         buckets_[bucket]);
  }
}

void Traffic::await_gradients() {
  order(*stream_, compute_);
}

// A wait is for what its event marks at the time, so one event serves for all.
void Traffic::order(kernels::Stream& earlier, kernels::Stream& later) {
  earlier.record(*handover_);
  later.wait(*handover_);
}

}  // namespace backstay::train
