#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/mapping.h"
#include "runtime/train/optimizer/state_keeper.h"
#include "runtime/train/pool_arrays.h"
#include "runtime/train/shard.h"

namespace backstay::train {

// AdamW over one rank's shard, and the loss scale. It runs on the model's device or, offloaded, on
// the CPU, where the snapshot slots are its memory.
class Optimizer {
 public:
  // All of the references must outlive this. `layout` is the shard's.
  Optimizer(const TrainOptions& options, kernels::Device& device, kernels::Stream& stream,
            const Shard& shard, const ckpt::Layout& layout, std::span<const PoolArrays> pools,
            Publish publish);

  // As Trainer::resume(). It fills the rank's runs of the working weights.
  void resume(Bytes state, const std::vector<MutableBytes>& slots);

  // What the next backward pass is to multiply the loss by.
  double loss_scale() const { return options_.fp16 ? scale_.value(options_.loss_scaling) : 1; }
  // Whether gradients that are not finite only mean that the loss scale is too high.
  bool may_overflow() const { return options_.fp16 && !scale_.is_spent(options_.loss_scaling); }
  // That of the step's update, under a schedule with this peak.
  double learning_rate(Step step, double peak) const;

  // As Trainer::update(). `gradient_norm` is without the loss scale; if it is not finite, the
  // weights and moments stay as they are.
  void update(const rank::Draft& draft, double peak, double gradient_norm);

  StateKeeper& keeper() { return *keeper_; }

 private:
  // A run's working weights and gradients, where the optimizer reads and writes them.
  struct Part {
    const Shard::Run& run;
    kernels::Array weights;
    kernels::Array gradients;
  };

  kernels::Array stage(kernels::Device& device, DType type, std::int64_t count);
  void initialize(const Shard::Run& run, kernels::Array to);
  void fetch_gradients();
  void hand_over_weights();
  kernels::AdamFactors factors(Step step, double peak, double gradient_norm) const;
  void update(const Part& part, const kernels::AdamFactors& factors, const StateKeeper::Target& to);
  void checksum(const StateKeeper::Target& to, std::uint64_t offset, std::uint64_t bytes);

  const TrainOptions& options_;
  const Shard& shard_;
  const std::span<const PoolArrays> pools_;
  kernels::Stream& model_stream_;
  // These four serve an offloaded optimizer.
  const std::unique_ptr<kernels::Device> host_;
  const std::unique_ptr<kernels::Stream> host_stream_;
  std::vector<Mapping> staging_;
  std::vector<std::unique_ptr<kernels::Pin>> pins_;

  kernels::Stream& stream_;
  std::vector<Part> parts_;
  // Null before the first update of a job.
  const std::byte* state_ = nullptr;
  LossScale scale_;
  const std::unique_ptr<StateKeeper> keeper_;
};

}  // namespace backstay::train
