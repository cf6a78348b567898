#include "runtime/train/data/order.h"

#include <bit>
#include <numeric>
#include <utility>

#include "kernels/random.h"

namespace backstay::data {

// A Feistel network permutes a range up to four times as large, and is applied again until the
// result falls inside ours.
std::int64_t permute(std::int64_t index, std::int64_t count, std::uint64_t key) {
  constexpr int kRounds = 8;
  const int half_bits = (std::bit_width(static_cast<std::uint64_t>(count)) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half_bits) - 1;
  do {
    std::uint64_t high = index >> half_bits;
    std::uint64_t low = index & mask;
    for (int round = 0; round < kRounds; ++round) {
      high ^= kernels::mix(kernels::mix(key, round), low) & mask;
      std::swap(high, low);
    }
    index = high << half_bits | low;
  } while (index >= count);
  return index;
}

Interleaving::Interleaving(const std::vector<std::int64_t>& weights) : before_(weights.size() + 1) {
  std::partial_sum(weights.begin(), weights.end(), before_.begin() + 1);
}

// Of any n samples, the first half of the parts gets its share of n, rounded. So a sample is theirs
// if it raises that count. The half that gets it is then halved likewise.
Interleaving::Turn Interleaving::turn_of(std::int64_t sample) const {
  std::size_t first = 0;
  for (std::size_t end = before_.size() - 1; end - first > 1;) {
    const std::size_t middle = (first + end) / 2;
    const std::int64_t share = before_[middle] - before_[first];
    const std::int64_t whole = before_[end] - before_[first];
    const __int128 owed = static_cast<__int128>(sample) * share + whole / 2;
    const auto taken = static_cast<std::int64_t>(owed / whole);
    if ((owed + share) / whole > taken) {
      end = middle;
      sample = taken;
    } else {
      first = middle;
      sample -= taken;
    }
  }
  return {first, sample};
}

}  // namespace backstay::data
