#include "runtime/coordinator/generation_tally.h"

#include <algorithm>
#include <utility>

namespace backstay::coordinator {

std::optional<proto::Progress> GenerationTally::add(const proto::Progress& progress) {
  const auto entry = steps_.try_emplace(Step(progress.step()), StepTally{progress}).first;
  proto::Progress& joined = entry->second.joined;
  joined.set_seconds(std::max(joined.seconds(), progress.seconds()));
  joined.set_snapshot_seconds(std::max(joined.snapshot_seconds(), progress.snapshot_seconds()));
  joined.set_kept(std::min(joined.kept(), progress.kept()));
  for (const proto::PhaseTime& phase : progress.phases()) {
    auto& phases = *joined.mutable_phases();
    const auto known = std::ranges::find(phases, phase.name(), &proto::PhaseTime::name);
    proto::PhaseTime& longest = known == phases.end() ? *phases.Add() : *known;
    longest.set_name(phase.name());
    longest.set_seconds(std::max(longest.seconds(), phase.seconds()));
  }
  if (progress.has_loss()) {
    const double mean = entry->second.losses == 0 ? progress.loss() : joined.loss();
    joined.set_loss(mean + (progress.loss() - mean) / ++entry->second.losses);
  }
  if (++entry->second.reports < members_) {
    return std::nullopt;
  }
  return std::move(steps_.extract(entry).mapped().joined);
}

std::optional<proto::Exchange> GenerationTally::add(std::int64_t member,
                                                    const proto::Exchange& offer) {
  offers_[member] = offer;
  if (std::cmp_less(offers_.size(), members_)) {
    return std::nullopt;
  }
  proto::Exchange all;
  for (const auto& [index, each] : std::exchange(offers_, {})) {
    all.MergeFrom(each);
  }
  return all;
}

std::optional<proto::Finished> GenerationTally::add(const proto::Finished& finished) {
  if (finished_ == 0 || finished.step() > last_.step()) {
    last_ = finished;
  }
  finished_ = (finished_ + 1) % members_;
  return finished_ == 0 ? std::optional(last_) : std::nullopt;
}

}  // namespace backstay::coordinator
