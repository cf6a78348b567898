#include "runtime/coordinator/pacer.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "runtime/coordinator/cadence.h"

namespace backstay::coordinator {
namespace {

constexpr std::int64_t kFirstPeriod = 3;
constexpr std::int64_t kLongestPeriod = 256;
constexpr std::size_t kSamples = 9;

void note(std::deque<Seconds>& samples, double seconds) {
  samples.emplace_back(seconds);
  if (samples.size() > kSamples) {
    samples.pop_front();
  }
}

// So that a first snapshot's page faults, or a rank that lost its core, move nothing.
Seconds median(const std::deque<Seconds>& samples) {
  std::vector sorted(samples.begin(), samples.end());
  std::ranges::sort(sorted);
  return sorted[(sorted.size() - 1) / 2];
}

}  // namespace

Pacer::Pacer(Interval interval)
    : automatic_(interval.kind == Interval::Kind::automatic),
      stride_(automatic_ ? 1 : interval.steps) {}

std::optional<Step> Pacer::resume(Step start) {
  decision_ = start + kFirstPeriod;
  review_ = decision_ + kFirstPeriod;
  return automatic_ ? std::optional(review_) : std::nullopt;
}

std::optional<proto::Pace> Pacer::on_step(const proto::Progress& step,
                                          std::optional<Seconds> time_between_faults) {
  note(step_times_, step.seconds() - step.snapshot_seconds());
  if (step.kept() == step.step() || stride_ == 1) {
    note(costs_, step.snapshot_seconds());
  }
  if (!automatic_ || Step(step.step()) != decision_) {
    return std::nullopt;
  }
  const Seconds cost = median(costs_);
  const Seconds step_time = std::max(median(step_times_), Seconds(1e-6));
  const bool is_free = automatic_period(cost, std::nullopt) <= step_time;
  const double steps = std::min(std::ceil(automatic_period(cost, time_between_faults) / step_time),
                                std::floor(kLongestAutomaticPeriod / step_time));
  stride_ = is_free ? 1 : std::max<std::int64_t>(1, std::llround(steps));
  const std::int64_t period = std::min(2 * (review_ - decision_), kLongestPeriod);
  decision_ = std::exchange(review_, review_ + period);
  proto::Pace pace;
  pace.set_stride(stride_);
  pace.set_next_review(review_.value);
  return pace;
}

}  // namespace backstay::coordinator
