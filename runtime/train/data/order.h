#pragma once

#include <cstdint>
#include <vector>

// The order of samples. Checkpoints depend on it, so it never changes.
namespace backstay::data {

// Where `index` goes in the permutation of 0 to count - 1 that `key` names. Takes constant time.
std::int64_t permute(std::int64_t index, std::int64_t count, std::uint64_t key);

// Interleaves parts in proportion to their weights. However many samples are taken, each part's
// count is off its share by at most half of log2(parts), rounded up.
class Interleaving {
 public:
  struct Turn {
    std::size_t part = 0;
    // How many turns that part has had before.
    std::int64_t sample = 0;
  };

  // At least one, and all positive.
  explicit Interleaving(const std::vector<std::int64_t>& weights);

  // Takes log2(parts) steps.
  Turn turn_of(std::int64_t sample) const;

 private:
  // The sum of the weights before each part, and then of all.
  std::vector<std::int64_t> before_;
};

}  // namespace backstay::data
