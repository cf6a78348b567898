#pragma once

#include <memory>
#include <vector>

#include "kernels/device.h"
#include "runtime/train/peers.h"

namespace backstay::train {

// Gathers weights and reduces gradients on a stream of its own, a bucket at a time, beside the
// passes that use and make them. The host has no second stream, so there all is one bucket.
class Traffic {
 public:
  // `buckets` are Model::buckets(). `device` and `compute` must outlive this.
  Traffic(kernels::Device& device, kernels::Stream& compute, std::vector<kernels::Window> buckets,
          kernels::Array weights, kernels::Array gradients, std::int64_t shard_size);

  // Starts to gather all weights, once the work that is queued has run.
  void gather(Peers& peers);
  // Holds back later work until a bucket's weights are here.
  void await_weights(std::size_t bucket);

  // Starts to reduce a bucket's gradients, once the work that is queued has run. Bucket 0 is last.
  void reduce(std::size_t bucket, Peers& peers);
  // Holds back later work until all gradients are reduced.
  void await_gradients();

 private:
  void order(kernels::Stream& earlier, kernels::Stream& later);

  kernels::Stream& compute_;
  const std::vector<kernels::Window> buckets_;
  const kernels::Array weights_;
  const kernels::Array gradients_;
  const std::int64_t shard_size_;
  std::vector<std::unique_ptr<kernels::Event>> gathered_;
  const std::unique_ptr<kernels::Event> handover_;
  const std::unique_ptr<kernels::Stream> stream_;
};

}  // namespace backstay::train
