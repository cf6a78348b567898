#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/mapping.h"
#include "kernels/device.h"
#include "runtime/rank/client.h"
#include "runtime/train/bad_numbers.h"
#include "runtime/train/data.h"
#include "runtime/train/model.h"
#include "runtime/train/options.h"
#include "runtime/train/shard.h"
#include "runtime/train/state_keeper.h"
#include "runtime/train/traffic.h"

namespace backstay::train {

// One data-parallel rank's arithmetic, with a sharded AdamW. It keeps working weights, gradients
// and activations, and a StateKeeper has the lasting state. A step is compute() and then update().
// After Disconnected, BadNumbers or what a mark threw, destroy the communicator, flush() and
// resume().
class Trainer {
 public:
  // Called between operators and before collectives. It may throw, to abandon the step.
  using Mark = std::function<void(rank::Activity)>;

  // Does all the set-up that doesn't depend on the rank. `options` are resolved, and `device` must
  // outlive this.
  Trainer(const TrainOptions& options, kernels::Device& device);

  // Call once, before all that follows. Returns the layout of the rank's state. `publish` is called
  // from within the methods below, once for each draft that has checksums.
  ckpt::Layout place(Rank rank, Publish publish);

  // Goes on from `state`, or from the initial weights if that is empty. It must stay readable until
  // the next update() returns. It and the drafts lie in `slots`, which must outlive this.
  void resume(Bytes state, const std::vector<MutableBytes>& slots,
              std::vector<rank::Amendment> amendments = {});

  // Spoils one live weight during the next compute().
  void corrupt(std::optional<rank::Corruption> corruption) { corruption_ = corruption; }

  // Takes the gradients of a step, with the other ranks, and returns the loss's mean over all of
  // them. Throws BadNumbers, on every rank, as judge() does. Every rank
  // has published its previous draft before the collective that ends this.
  double compute(Step step, Peers& peers, const Mark& mark);
  // The part of the last compute() that waited for no peer, on a device that keeps time.
  std::optional<Seconds> device_time() const { return computed_->since(*has_weights_); }

  // Starts to write the state after the computed step, and its checksums if the draft has them. The
  // draft may be the previous state itself, and must stay readable until the next update() returns.
  void update(const rank::Draft& draft);

  // Publishes the last draft, if that is still to do. After this nothing writes to a slot.
  void flush() { keeper_->flush(); }

  // The rank's shard of the last computed gradients, before clipping.
  std::vector<float> gradient_shard();

 private:
  void warm_up();
  void initialize(kernels::Array shard);
  void accumulate_gradients(Step step, Peers& peers, const Mark& mark);
  void upload_batch(std::int64_t first_sample, std::span<std::int32_t> batch);
  void spoil_weight(rank::Corruption corruption);
  void checksum_weights();
  void gather_shares(Peers& peers);
  kernels::AdamFactors adam_factors(Step step) const;

  const TrainOptions options_;
  const ParameterMap map_;
  const std::unique_ptr<Dataset> dataset_;
  kernels::Device& device_;
  Arena arena_;
  kernels::Array weights_;
  kernels::Array gradients_;
  std::optional<Model> model_;
  // A micro-batch's tokens and then its targets.
  std::int32_t* batch_ = nullptr;
  // All of a step's micro-batches, so that none changes while its upload is queued.
  const Mapping host_batches_;
  const std::unique_ptr<kernels::Pin> host_batches_pin_;
  // One for each rank, on the device and on the host.
  Share* shares_ = nullptr;
  std::vector<Share> host_shares_;
  Share* own_share_ = nullptr;
  Share fresh_share_;
  // Of the chunks of the working weights, padded to a size that can itself be checksummed.
  std::uint32_t* weights_checksums_ = nullptr;
  const std::unique_ptr<kernels::Event> has_weights_ = device_.create_timer();
  const std::unique_ptr<kernels::Event> computed_ = device_.create_timer();

  Rank rank_;
  std::optional<Shard> shard_;
  // On the device. Null before the first update of a job.
  const float* state_ = nullptr;
  double gradient_norm_ = 0;
  std::vector<rank::Amendment> amendments_;
  std::optional<rank::Corruption> corruption_;

  // Last, so that queued work ends before the memory that it uses goes.
  std::unique_ptr<StateKeeper> keeper_;
  const std::unique_ptr<kernels::Stream> stream_;
  std::optional<Traffic> traffic_;
};

}  // namespace backstay::train
