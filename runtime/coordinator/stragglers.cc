#include "runtime/coordinator/stragglers.h"

#include <algorithm>
#include <utility>

namespace backstay::coordinator {
namespace {

constexpr double kSlow = 1.2;
constexpr int kSlowSteps = 20;
constexpr int kForgiveness = 3;
constexpr Seconds kShortestSpell{1};

}  // namespace

void Stragglers::resize(int ranks) {
  if (std::ssize(seconds_) != ranks) {
    seconds_.assign(ranks, 0);
    records_.assign(ranks, {});
  }
}

void Stragglers::forget(Rank rank) {
  if (rank.value < std::ssize(records_)) {
    records_[rank.value] = {};
  }
}

void Stragglers::note(Rank first, const proto::Progress& of_node) {
  if (first.value + of_node.compute_seconds_size() <= std::ssize(seconds_)) {
    std::ranges::copy(of_node.compute_seconds(), seconds_.begin() + first.value);
  }
}

std::vector<Stragglers::Straggler> Stragglers::on_step(Instant now, const Workload& workload) {
  const int ranks = std::ssize(seconds_);
  std::vector<std::vector<float>> by_kind(workload.stages * workload.lanes);
  for (int rank = 0; rank < ranks; ++rank) {
    by_kind[workload.kind_of(rank, ranks)].push_back(seconds_[rank]);
  }
  const auto middle_of = [](auto& times) { return times.begin() + (std::ssize(times) - 1) / 2; };
  for (std::vector<float>& times : by_kind) {
    std::ranges::nth_element(times, middle_of(times));
  }
  std::vector<Straggler> found;
  for (int rank = 0; rank < ranks; ++rank) {
    Record& record = records_[rank];
    const double median = *middle_of(by_kind[workload.kind_of(rank, ranks)]);
    const bool slow = median > 0 && seconds_[rank] > kSlow * median;
    record.score = std::min(2 * kSlowSteps, record.score + (slow ? 1 : -kForgiveness));
    if (record.score <= 0) {
      record = {};
      continue;
    }
    record.since = record.own_seconds == 0 ? now : record.since;
    record.own_seconds += seconds_[rank];
    record.median_seconds += median;
    if (record.score >= kSlowSteps && now - record.since >= kShortestSpell &&
        !std::exchange(record.named, true)) {
      found.push_back({Rank(rank), record.own_seconds / record.median_seconds});
    }
  }
  return found;
}

}  // namespace backstay::coordinator
