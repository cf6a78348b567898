#pragma once

#include <memory>

#include "kernels/device.h"
#include "runtime/train/options.h"

namespace backstay::train {

// The other ranks, as one rank's collectives see them in one generation. Consecutive ranks form
// groups that each have one whole copy of the optimizer's state, and a rank's twins are those that
// keep the same shard in the other groups. The methods are Communicator's, over all of them.
class Peers {
 public:
  Peers(const TrainOptions& options, kernels::Device& device, const kernels::Membership& everyone);

  void connect(const kernels::Exchange& exchange);
  void synchronize(kernels::Stream& stream);
  void abort();

  // Leaves in this rank's shard the sum over all ranks, which its twins get bit for bit too.
  void reduce_scatter(kernels::Stream& stream, float* shards, std::int64_t shard_size,
                      kernels::Window elements);
  void all_gather(kernels::Stream& stream, void* shards, std::size_t shard_bytes,
                  kernels::Window bytes);
  // Gathers one item from every rank. They lie by shard, and within that by group.
  void gather_from_all(kernels::Stream& stream, void* items, std::size_t item_bytes);

 private:
  const int shards_;
  const int groups_;
  const int shard_;
  const int group_;
  std::unique_ptr<kernels::Communicator> in_group_;
  // Null with one group.
  std::unique_ptr<kernels::Communicator> twins_;
};

}  // namespace backstay::train
