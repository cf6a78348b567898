#pragma once

#include <string>

#include "runtime/train/options.h"

// What a job takes, from its options alone.
namespace backstay::train {

double parameter_count(const Architecture& shape);

// "3.3M"
std::string abbreviate(double count);

// A rank's largest arrays, in bytes.
struct Footprint {
  // The working weights, and their gradients.
  double weights = 0;
  // Its shard of the master weights and moments, which is its piece of a checkpoint.
  double state = 0;
  // What the forward passes keep, if tokens are routed evenly.
  double activations = 0;

  double total() const { return weights + state + activations; }
};

Footprint footprint_of(const TrainOptions& options, Rank rank);

}  // namespace backstay::train
