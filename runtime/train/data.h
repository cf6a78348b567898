#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "runtime/train/options.h"

namespace backstay::train {

// An endless sequence of samples, each a function of the seed and its index alone. So the step
// tells the position in the data, whatever the number of ranks.
class Dataset {
 public:
  virtual ~Dataset() = default;

  // Fills a sequence's worth of tokens, and of the tokens that follow each.
  virtual void read(std::int64_t sample, std::span<std::int32_t> tokens,
                    std::span<std::int32_t> targets) const = 0;
};

// Throws InputError.
std::unique_ptr<Dataset> open_dataset(const TrainOptions& options);

// Where `index` goes in the permutation of 0 to count - 1 that `key` names. Takes constant time.
std::int64_t permute(std::int64_t index, std::int64_t count, std::uint64_t key);

}  // namespace backstay::train
