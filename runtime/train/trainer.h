#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/device.h"
#include "runtime/rank/client.h"
#include "runtime/train/data.h"
#include "runtime/train/model.h"
#include "runtime/train/options.h"
#include "runtime/train/shard.h"

namespace backstay::train {

// One data-parallel rank's arithmetic, with a sharded AdamW. It keeps working weights, gradients
// and activations; the lasting state is in the caller's slots, which the device must be able to
// address. A step is compute() and then update(). After any exception, resume() before the next.
class Trainer {
 public:
  // Called between operators and before collectives. It may throw, to abandon the step.
  using Mark = std::function<void(rank::Phase)>;

  // Does all the set-up that doesn't depend on the rank. `options` are resolved, and `device` must
  // outlive this.
  Trainer(const TrainOptions& options, kernels::Device& device);

  // Call once, before all that follows. Returns the layout of the rank's state.
  ckpt::Layout place(Rank rank);

  // Goes on from `state`, or from the initial weights if that is empty. It must stay readable until
  // the next update() returns.
  void resume(Bytes state);

  // Takes the gradients of a step, with the other ranks, and returns the loss's mean over all of
  // them. Throws an Error, on every rank, if that or the gradients' norm is not finite.
  double compute(Step step, kernels::Communicator& peers, const Mark& mark);

  // Writes the state after the computed step, and its checksums if the draft has them. The draft
  // may be the previous state itself, and must stay readable until the next update() returns.
  void update(const rank::Draft& draft);

  // The rank's shard of the last computed gradients, before clipping.
  std::vector<float> gradient_shard();

 private:
  // What each rank tells the others of its share of a step.
  struct Totals {
    double loss = 0;
    double squared_gradients = 0;
  };

  void warm_up();
  void initialize(kernels::Array shard);
  void accumulate_gradients(Step step, const Mark& mark);
  Totals sum_totals(kernels::Communicator& peers);
  kernels::AdamFactors adam_factors(Step step) const;

  const TrainOptions options_;
  const ParameterMap map_;
  const std::unique_ptr<Dataset> dataset_;
  Arena arena_;
  const std::unique_ptr<kernels::Stream> stream_;
  kernels::Array weights_;
  kernels::Array gradients_;
  std::optional<Model> model_;
  // A micro-batch's tokens and then its targets.
  std::int32_t* batch_ = nullptr;
  // All of a step's micro-batches, so that none changes while its upload is queued.
  std::vector<std::int32_t> host_batches_;
  // One for each rank, on the device.
  Totals* totals_ = nullptr;

  Rank rank_;
  std::optional<Shard> shard_;
  Bytes state_;
  double gradient_norm_ = 0;
};

}  // namespace backstay::train
