#include "runtime/train/optimizer/learning_rate.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/train/options.h"

namespace backstay::train {
namespace {

// From 1 to 0, as `done` goes from 0 to 1.
double fall(Ending curve, double done) {
  switch (curve) {
    case Ending::exponential:
      return 2 * std::pow(0.5, done) - 1;
    case Ending::linear:
      return 1 - done;
    case Ending::cosine:
      return (1 + std::cos(std::numbers::pi * done)) / 2;
    case Ending::minus_sqrt:
      return 1 - std::sqrt(done);
  }
  return 0;
}

}  // namespace

double learning_rate(const TrainOptions& options, double most, std::int64_t updates) {
  const LearningRate& rate = options.lr;
  const auto samples = [&](const Length& length) {
    return static_cast<double>(
        length.in_samples(options.global_batch, options.architecture.sequence));
  };
  const Length run = options.budget.is_given() ? options.budget : Length{options.max_steps};
  const double now = samples({updates});
  const double end = samples(rate.decay_length.is_given() ? rate.decay_length : run);
  const double warmup = samples(rate.warmup) + rate.warmup_fraction * end;
  const double least = std::min(rate.least, most);
  if (warmup > 0 && now <= warmup) {
    return std::lerp(rate.initial, most, now / warmup);
  }
  if (rate.decay == Decay::constant) {
    return most;
  }
  if (now > end) {
    return least;
  }
  if (rate.decay == Decay::inverse_square_root) {
    return std::max(least, most * std::sqrt(std::max(warmup, 1.0) / std::max(now, 1.0)));
  }
  const bool is_wsd = rate.decay == Decay::wsd;
  const double start = is_wsd ? end - samples(rate.ending_length) : warmup;
  const Ending plain = rate.decay == Decay::cosine ? Ending::cosine : Ending::linear;
  const double done = now <= start ? 0 : (now - start) / (end - start);
  return std::lerp(least, most, fall(is_wsd ? rate.ending : plain, done));
}

}  // namespace backstay::train
