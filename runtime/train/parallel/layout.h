#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/ids.h"
#include "runtime/train/architecture.h"

namespace backstay::train {

// A set of ranks that communicate, as one of them sees it.
enum class Circle {
  // The holders of each kind of parameter, within one replica of the optimizer's state. They shard
  // that state among themselves.
  sliced,
  whole,
  expert,
  tied,
  gate,
  // The ranks that keep the same state in the other replicas.
  twins,
  everyone,
  // Those that work on one micro-batch together.
  tensor,
  context,
  dispatch,
  pipeline,
};
constexpr int kKindsOfHolders = static_cast<int>(Circle::gate) + 1;
constexpr int kCircles = static_cast<int>(Circle::pipeline) + 1;

// A rank's index along each axis of the layout.
struct Seat {
  std::int64_t tensor = 0;
  std::int64_t context = 0;
  std::int64_t data = 0;
  std::int64_t stage = 0;
  // These cut the context and data axes in other ways.
  std::int64_t expert = 0;
  std::int64_t shard = 0;
  std::int64_t replica = 0;

  // Whether the two hold the same parameters and do the same work, on other samples.
  bool has_part_of(const Seat& other) const {
    return tensor == other.tensor && context == other.context && stage == other.stage &&
           expert == other.expert;
  }
};

// How a job's ranks share out the model, the batch and the optimizer's state. Ranks count along the
// tensor axis first, then context, data and pipeline, as Megatron's do.
struct ParallelLayout {
  std::int64_t ranks = 1;
  std::int64_t tensor = 1;
  std::int64_t pipeline = 1;
  std::int64_t context = 1;
  std::int64_t expert = 1;
  // Of the optimizer's state.
  std::int64_t replicas = 1;
  // The runs of layers on each rank, which Megatron calls virtual stages.
  std::int64_t legs = 1;
  // On the first and the last rank of a pipeline; 0 for an even share.
  std::int64_t first_layers = 0;
  std::int64_t last_layers = 0;

  bool splits_model() const { return tensor * pipeline * context * expert > 1; }
  std::int64_t data() const { return ranks / (tensor * pipeline * context); }
  std::int64_t shards() const { return context * data() / replicas; }

  Seat seat_of(Rank rank) const;
  // Twins have one number, and the numbers have no gap.
  Rank piece_of(Rank rank) const;
  // Its data-parallel group, which is one whole copy of the model.
  std::int64_t group_of(Rank rank) const;
  // In order. Empty for the tied embedding's circle, in the middle of a pipeline.
  std::vector<Rank> members(Circle circle, Rank rank) const;
  // The first circle that has the same members as this one, for every rank.
  Circle canonical(Circle circle) const;

  std::int64_t layer_count(std::int64_t layers, std::int64_t stage) const;
  // The indices of a leg's layers.
  std::vector<std::int64_t> layers_of(std::int64_t layers, std::int64_t stage,
                                      std::int64_t leg) const;
};

// "tensor 4 x pipeline 2 x data 2"
std::string describe(const ParallelLayout& layout);

}  // namespace backstay::train
