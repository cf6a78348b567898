#include "runtime/coordinator/generation_tally.h"

#include <algorithm>
#include <utility>

namespace backstay::coordinator {
namespace {

// Exact when all are equal, even if they are infinite.
double running_mean(double mean, double next, int count) {
  return count == 1 || next == mean ? next : mean + (next - mean) / count;
}

template <class Entry>
Entry& entry_named(google::protobuf::RepeatedPtrField<Entry>& entries, const std::string& name) {
  const auto known = std::ranges::find(entries, name, &Entry::name);
  Entry& entry = known == entries.end() ? *entries.Add() : *known;
  entry.set_name(name);
  return entry;
}

}  // namespace

std::optional<proto::Progress> GenerationTally::add(const proto::Progress& progress) {
  const auto entry = steps_.try_emplace(Step(progress.step()), StepTally{progress}).first;
  proto::Progress& joined = entry->second.joined;
  joined.set_seconds(std::max(joined.seconds(), progress.seconds()));
  joined.set_snapshot_seconds(std::max(joined.snapshot_seconds(), progress.snapshot_seconds()));
  joined.set_kept(std::min(joined.kept(), progress.kept()));
  for (const proto::PhaseTime& phase : progress.phases()) {
    proto::PhaseTime& longest = entry_named(*joined.mutable_phases(), phase.name());
    longest.set_seconds(std::max(longest.seconds(), phase.seconds()));
  }
  for (const proto::Value& value : progress.values()) {
    proto::Value& mean = entry_named(*joined.mutable_values(), value.name());
    mean.set_value(running_mean(mean.value(), value.value(), ++entry->second.values[value.name()]));
  }
  if (progress.has_loss()) {
    joined.set_loss(running_mean(joined.loss(), progress.loss(), ++entry->second.losses));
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
