#pragma once

#include <functional>
#include <span>

#include "kernels/device.h"
#include "runtime/rank/client.h"
#include "runtime/train/parallel/peers.h"

namespace backstay::train {

// Called between operators and before collectives. It may throw, to abandon the step.
using Mark = std::function<void(rank::Activity)>;

// One micro-batch. The arrays are in device memory, with an element for each of the rank's rows.
struct MicroBatch {
  // Within the rank's part of the vocabulary, and negative outside it.
  const std::int32_t* tokens = nullptr;
  const std::int32_t* targets = nullptr;
  // Where each token, and the first sample, are in the global batch. Dropout goes by these.
  const std::int32_t* row_ids = nullptr;
  std::int64_t first_sample = 0;
  // Whether to add to the gradients, or to replace them.
  bool accumulate = false;
  // Whether the gradients are whole after it.
  bool is_last = false;
};

// A global batch's way through the model: what the model's parts do their work with. With no peers
// it is a rehearsal, in which nothing is communicated.
struct Pass {
  kernels::Stream& stream;
  Peers* peers = nullptr;
  Mark mark = [](rank::Activity) {};
  // Whether an operator is to run.
  std::function<bool(const kernels::Operator&)> filter;
  // Makes a micro-batch ready. It is called once for each, in order.
  std::function<MicroBatch(std::int64_t index)> load;
  // Called before the first operator that reads a bucket's weights.
  std::function<void(std::size_t bucket)> needs_weights = [](std::size_t) {};
  // Called after the last operator that writes a bucket's gradients.
  std::function<void(std::size_t bucket)> made_gradients = [](std::size_t) {};

  // Otherwise there is no dropout, and no backward pass.
  bool training = true;
  std::uint64_t dropout_key = 0;
  // Each token's loss counts this much in the gradients.
  float weight = 1;
  // Gets the losses of the rank's targets added to it, unweighted.
  double* loss = nullptr;
  // The one in hand.
  MicroBatch batch;

  void run(const kernels::Operator& op) const {
    mark(rank::Activity::computing);
    if (!filter || filter(op)) {
      stream.run(op);
    }
  }

  // These do nothing for a rank that is alone in the circle.
  void all_gather(Circle circle, kernels::Array shards, std::int64_t shard_size) const {
    if (kernels::Communicator* others = enter(circle)) {
      others->all_gather(stream, shards.data, shard_size * size_of(shards.type), {});
    }
  }
  void reduce_scatter(Circle circle, kernels::Array shards, std::int64_t shard_size) const {
    if (kernels::Communicator* others = enter(circle)) {
      others->reduce_scatter(stream, shards, shard_size, {});
    }
  }
  void transfer(Circle circle, std::span<const kernels::Message> sends,
                std::span<const kernels::Message> receives) const {
    if (kernels::Communicator* others = enter(circle)) {
      others->transfer(stream, sends, receives);
    }
  }

  // Waits for all that is queued.
  void download(const void* from, MutableBytes to) const {
    mark(rank::Activity::communicating);
    stream.download(from, to);
    if (peers == nullptr) {
      stream.synchronize();
    } else {
      peers->synchronize(stream);
    }
    mark(rank::Activity::computing);
  }

  kernels::Communicator* enter(Circle circle) const {
    kernels::Communicator* const others = peers == nullptr ? nullptr : peers->of(circle);
    if (others != nullptr) {
      mark(rank::Activity::communicating);
    }
    return others;
  }
};

inline kernels::Message message(std::int64_t peer, kernels::Array array, std::int64_t count) {
  return {static_cast<int>(peer), array.data, count * size_of(array.type)};
}

}  // namespace backstay::train
