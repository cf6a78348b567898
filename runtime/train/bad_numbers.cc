#include "runtime/train/bad_numbers.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace backstay::train {
namespace {

// The first rank that is odd, if fewer than half are.
template <class Predicate>
std::optional<Rank> outvoted(std::span<const Share> shares, Predicate is_odd) {
  const auto odd = std::ranges::count_if(shares, is_odd);
  if (odd == 0 || 2 * odd >= std::ssize(shares)) {
    return std::nullopt;
  }
  return Rank(std::ranges::find_if(shares, is_odd)->rank_from_one - 1);
}

void judge_losses(Step step, const ParallelLayout& layout, std::span<const Share> shares) {
  const auto is_bad = [](const Share& share) { return !std::isfinite(share.loss); };
  const auto count = std::ranges::count_if(shares, is_bad);
  if (count == 0) {
    return;
  }
  // A loss is its rank's own work unless the model is split, and then one good one is enough to
  // tell.
  std::optional<Rank> culprit;
  if (!layout.splits_model()) {
    const Rank first(std::ranges::find_if(shares, is_bad)->rank_from_one - 1);
    culprit = shares.size() > 1 && count == 1 ? first : outvoted(shares, is_bad);
  }
  throw BadNumbers({rank::Corruption::nan, step, culprit,
                    fmt::format("had a loss that is not finite at step {}", step)});
}

// `shares` are those of ranks that hold the same weights.
void judge_weights(Step step, std::size_t kind, std::span<const Share> shares) {
  std::map<std::uint32_t, int> votes;
  for (const Share& share : shares) {
    ++votes[share.weights_checksums[kind]];
  }
  if (votes.size() == 1) {
    return;
  }
  const std::uint32_t usual =
      std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
  const auto culprit =
      outvoted(shares, [&](const Share& share) { return share.weights_checksums[kind] != usual; });
  throw BadNumbers({rank::Corruption::bit_flip, step, culprit,
                    fmt::format("computed step {} with weights that differ {}", step,
                                culprit ? "from the other ranks'" : "between ranks")});
}

// What the holders of one kind of weights have in common, in every replica.
std::array<std::int64_t, 3> holding(Circle kind, const Seat& seat) {
  const bool of_stage = kind != Circle::tied && kind != Circle::gate;
  const bool of_slice = kind != Circle::whole && kind != Circle::gate;
  return {of_stage ? seat.stage : 0, of_slice ? seat.tensor : 0,
          kind == Circle::expert ? seat.expert : 0};
}

}  // namespace

void judge(Step step, const ParallelLayout& layout, std::span<const Share> shares,
           bool may_overflow) {
  judge_losses(step, layout, shares);
  const auto is_bad = [](const Share& share) { return !std::isfinite(share.squared_gradients); };
  if (!may_overflow && std::ranges::any_of(shares, is_bad)) {
    throw BadNumbers({rank::Corruption::nan, step, std::nullopt,
                      fmt::format("had gradients that are not finite at step {}", step)});
  }
  for (std::size_t kind = 0; kind < kKindsOfHolders; ++kind) {
    std::map<std::array<std::int64_t, 3>, std::vector<Share>> circles;
    for (const Share& share : shares) {
      if (share.weights_checksums[kind] != 0) {
        const Seat seat = layout.seat_of(Rank(share.rank_from_one - 1));
        circles[holding(static_cast<Circle>(kind), seat)].push_back(share);
      }
    }
    for (const auto& [common, holders] : circles) {
      judge_weights(step, kind, holders);
    }
  }
}

}  // namespace backstay::train
