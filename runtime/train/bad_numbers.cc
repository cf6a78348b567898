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

void judge_values(Step step, std::span<const Share> shares) {
  const auto bad_loss = [](const Share& share) { return !std::isfinite(share.loss); };
  const auto bad_gradients = [](const Share& share) {
    return !std::isfinite(share.squared_gradients);
  };
  if (std::ranges::any_of(shares, bad_loss)) {
    // A loss is the rank's own, so one bad loss beside one good is enough to tell.
    const bool alone = shares.size() > 1 && std::ranges::count_if(shares, bad_loss) == 1;
    const Rank first(std::ranges::find_if(shares, bad_loss)->rank_from_one - 1);
    throw BadNumbers({rank::Corruption::nan, step,
                      alone ? std::optional(first) : outvoted(shares, bad_loss),
                      fmt::format("had a loss that is not finite at step {}", step)});
  }
  if (std::ranges::any_of(shares, bad_gradients)) {
    throw BadNumbers({rank::Corruption::nan, step, std::nullopt,
                      fmt::format("had gradients that are not finite at step {}", step)});
  }
}

void judge_weights(Step step, std::span<const Share> shares) {
  std::map<std::uint32_t, int> votes;
  for (const Share& share : shares) {
    ++votes[share.weights_checksum];
  }
  if (votes.size() == 1) {
    return;
  }
  const std::uint32_t usual =
      std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
  const auto culprit =
      outvoted(shares, [&](const Share& share) { return share.weights_checksum != usual; });
  throw BadNumbers({rank::Corruption::bit_flip, step, culprit,
                    fmt::format("computed step {} with weights that differ {}", step,
                                culprit ? "from the other ranks'" : "between ranks")});
}

}  // namespace

void judge(Step step, std::span<const Share> shares) {
  judge_values(step, shares);
  judge_weights(step, shares);
}

}  // namespace backstay::train
