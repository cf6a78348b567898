#pragma once

#include <cstdint>

namespace backstay::train {

struct TrainOptions;

// An amount of training, given in at most one of three units.
struct Length {
  std::int64_t steps = 0;
  std::int64_t samples = 0;
  std::int64_t tokens = 0;

  bool is_given() const { return steps + samples + tokens > 0; }
  std::int64_t in_samples(std::int64_t batch, std::int64_t sequence) const {
    return steps * batch + samples + tokens / sequence;
  }
};

enum class Decay { constant, linear, cosine, inverse_square_root, wsd };
// How a warm-up, stable, decay schedule ends.
enum class Ending { exponential, linear, cosine, minus_sqrt };

struct LearningRate {
  double most = 1e-3;
  double least = 0;
  double initial = 0;
  Decay decay = Decay::constant;
  Ending ending = Ending::exponential;
  // From the start until the rate is at its least. By default, the whole run.
  Length decay_length;
  Length warmup;
  double warmup_fraction = 0;
  Length ending_length;
};

// Megatron's schedule: the rate of the update that follows so many others, with a peak of `most`.
double learning_rate(const TrainOptions& options, double most, std::int64_t updates);

}  // namespace backstay::train
