#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/device.h"
#include "runtime/train/parallel/peers.h"
#include "runtime/train/parameters.h"
#include "runtime/train/pool_arrays.h"

namespace backstay::train {

// Gathers weights and reduces gradients among their holders. Where that overlaps, it goes on a
// stream of its own, a bucket at a time, beside the passes that use and make them.
class Traffic {
 public:
  // All of the arguments must outlive this.
  Traffic(const TrainOptions& options, kernels::Device& device, kernels::Stream& compute,
          const ParameterMap& map, std::span<const PoolArrays> pools);

  // Starts to gather all weights, once the work that is queued has run.
  void gather(Peers& peers);
  // Holds back later work until a bucket's weights are here.
  void await_weights(std::size_t bucket);

  // Starts to reduce a bucket's gradients, once the work that is queued has run. Bucket 0 is last.
  // A rank's run gets the sum over all holders in all replicas, and its twins the very same bits.
  void reduce(std::size_t bucket, Peers& peers);
  // Holds back later work until all gradients are reduced.
  void await_gradients();

 private:
  void gather(std::span<const Extent> extents, Peers& peers, kernels::Stream& stream);
  void reduce(std::span<const Extent> extents, Peers& peers, kernels::Stream& stream);
  void order(kernels::Stream& earlier, kernels::Stream& later);

  kernels::Stream& compute_;
  const std::span<const std::vector<Extent>> buckets_;
  const std::span<const PoolArrays> pools_;
  const std::int64_t replicas_;
  const bool overlaps_weights_;
  const bool overlaps_gradients_;
  std::vector<Extent> everything_;
  std::vector<std::unique_ptr<kernels::Event>> gathered_;
  const std::unique_ptr<kernels::Event> handover_;
  // Null if nothing overlaps.
  const std::unique_ptr<kernels::Stream> side_;
};

}  // namespace backstay::train
