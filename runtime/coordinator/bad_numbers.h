#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "base/ids.h"

namespace backstay::coordinator {

// What to try when a step's numbers are rejected, cheapest first, until that step is passed. Pure.
class Remedies {
 public:
  enum class Remedy { retry, skip_batch, older_checkpoint, give_up };

  // A restored state that goes bad within this many steps may have been bad itself.
  static constexpr std::int64_t kProbation = 10;

  // `start` is the step that the generation began from.
  Remedy next(Step bad, Step start, bool may_skip) {
    const bool first = !bad_;
    if (first) {
      suspect_ = bad - start <= kProbation ? start : bad + -1;
    }
    bad_ = std::max(bad_.value_or(bad), bad);
    if (first) {
      return Remedy::retry;
    }
    if (may_skip && !std::exchange(skipped_, true)) {
      return Remedy::skip_batch;
    }
    return std::exchange(went_back_, true) ? Remedy::give_up : Remedy::older_checkpoint;
  }

  void reached(Step step) {
    if (bad_ && step >= *bad_) {
      *this = {};
    }
  }

  // The older checkpoint must be older than this.
  Step suspect() const { return suspect_; }
  // Until the step is passed, any checkpoint may be the cause.
  bool cured() const { return !bad_; }

 private:
  std::optional<Step> bad_;
  Step suspect_;
  bool skipped_ = false;
  bool went_back_ = false;
};

// Compares each loss with the median of those just before it. Pure.
class SpikeWatch {
 public:
  // Returns that median, if the loss is above `factor` times it.
  std::optional<double> note(Step step, double loss, double factor) {
    // A job that has gone back had higher losses then than it came to have.
    losses_.erase(losses_.lower_bound(step), losses_.end());
    if (losses_.size() >= kFewest) {
      std::vector<double> sorted;
      sorted.reserve(losses_.size());
      for (const auto& [earlier, each] : losses_) {
        sorted.push_back(each);
      }
      std::ranges::sort(sorted);
      if (const double median = sorted[sorted.size() / 2]; median > 0 && loss > factor * median) {
        return median;
      }
    }
    losses_[step] = loss;
    if (losses_.size() > kMost) {
      losses_.erase(losses_.begin());
    }
    return std::nullopt;
  }

 private:
  static constexpr std::size_t kFewest = 10;
  static constexpr std::size_t kMost = 50;

  std::map<Step, double> losses_;
};

}  // namespace backstay::coordinator
