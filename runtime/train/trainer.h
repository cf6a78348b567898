#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/mapping.h"
#include "kernels/device.h"
#include "runtime/rank/client.h"
#include "runtime/train/data.h"
#include "runtime/train/model.h"
#include "runtime/train/options.h"
#include "runtime/train/shard.h"
#include "runtime/train/state_keeper.h"
#include "runtime/train/traffic.h"

namespace backstay::train {

// One data-parallel rank's arithmetic, with a sharded AdamW. It keeps working weights, gradients
// and activations, and a StateKeeper has the lasting state. A step is compute() and then update().
// After Disconnected or what a mark threw, destroy the communicator, flush() and resume().
class Trainer {
 public:
  // Called between operators and before collectives. It may throw, to abandon the step.
  using Mark = std::function<void(rank::Phase)>;

  // Does all the set-up that doesn't depend on the rank. `options` are resolved, and `device` must
  // outlive this.
  Trainer(const TrainOptions& options, kernels::Device& device);

  // Call once, before all that follows. Returns the layout of the rank's state. `publish` is called
  // from within the methods below, once for each draft that has checksums.
  ckpt::Layout place(Rank rank, Publish publish);

  // Goes on from `state`, or from the initial weights if that is empty. It must stay readable until
  // the next update() returns. It and the drafts lie in `slots`, which must outlive this.
  void resume(Bytes state, const std::vector<MutableBytes>& slots);

  // Takes the gradients of a step, with the other ranks, and returns the loss's mean over all of
  // them. Throws an Error, on every rank, if that or the gradients' norm is not finite. Every rank
  // has published its previous draft before the collective that ends this.
  double compute(Step step, Peers& peers, const Mark& mark);

  // Starts to write the state after the computed step, and its checksums if the draft has them. The
  // draft may be the previous state itself, and must stay readable until the next update() returns.
  void update(const rank::Draft& draft);

  // Publishes the last draft, if that is still to do. After this nothing writes to a slot.
  void flush() { keeper_->flush(); }

  // The rank's shard of the last computed gradients, before clipping.
  std::vector<float> gradient_shard();

 private:
  // What each rank tells the others of its share of a step.
  struct Totals {
    double loss = 0;
    double squared_gradients = 0;
    std::uint32_t present = 0;
  };
  static const Totals kFreshTotals;

  void warm_up();
  void initialize(kernels::Array shard);
  void accumulate_gradients(Step step, Peers& peers, const Mark& mark);
  void upload_batch(std::int64_t first_sample, std::span<std::int32_t> batch);
  Totals sum_totals(Peers& peers);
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
  Totals* totals_ = nullptr;
  std::vector<Totals> host_totals_;
  Totals* own_totals_ = nullptr;

  Rank rank_;
  std::optional<Shard> shard_;
  // On the device. Null before the first update of a job.
  const float* state_ = nullptr;
  double gradient_norm_ = 0;

  // Last, so that queued work ends before the memory that it uses goes.
  std::unique_ptr<StateKeeper> keeper_;
  const std::unique_ptr<kernels::Stream> stream_;
  std::optional<Traffic> traffic_;
};

}  // namespace backstay::train
