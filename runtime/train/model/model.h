#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "runtime/train/model/leg.h"
#include "runtime/train/parallel/schedule.h"

namespace backstay::train {

// One rank's part of the transformer: its activations, and the order of its passes in a step.
class Model {
 public:
  // `options`, `map` and `pools` must outlive this. It waits for `stream`.
  Model(const TrainOptions& options, const Seat& seat, const ParameterMap& map,
        std::span<const PoolArrays> pools, kernels::Device& device, kernels::Stream& stream);

  // Takes the rank's micro-batches through the model, with its peers.
  void run(Pass& pass);

 private:
  void warm_up(kernels::Stream& stream);
  void clear_gradients(const Pass& pass) const;
  void transfer(const Pass& pass, const Turn& turn);
  Leg& leg_of(const Task& task);

  const ParameterMap& map_;
  Wiring wiring_;
  const Schedule schedule_;
  const Residual residual_;
  std::optional<Embedding> embedding_;
  std::optional<Head> head_;
  // Each leg, once for each micro-batch that it holds at a time.
  std::vector<std::deque<Leg>> legs_;
};

}  // namespace backstay::train
