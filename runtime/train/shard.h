#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/ids.h"
#include "ckpt/layout.h"
#include "runtime/train/options.h"
#include "runtime/train/parameters.h"

namespace backstay::train {

// The run of the flat parameter array whose optimizer state one rank keeps. All ranks' shards have
// one size, a whole number of checksummed chunks, so the last reach past the parameters' end.
class Shard {
 public:
  // The part of a parameter that lies in the shard.
  struct Overlap {
    const Parameter& parameter;
    std::int64_t first_in_parameter = 0;
    std::int64_t first_in_shard = 0;
    std::int64_t count = 0;
  };

  // What a checkpoint puts before a parameter's name for each of its Adam moments.
  static constexpr std::array<std::string_view, 2> kMomentPrefixes = {"optimizer.exp_avg.",
                                                                      "optimizer.exp_avg_sq."};

  // `map` must outlive it.
  Shard(const ParameterMap& map, Rank rank, const TrainOptions& options);

  std::int64_t first() const { return first_; }
  std::int64_t size() const { return chunks_ * chunk_size_; }
  std::int64_t chunks() const { return chunks_; }
  std::int64_t chunk_size() const { return chunk_size_; }
  std::vector<Overlap> overlaps() const;

  // The rank's piece of a checkpoint: its master weights, first moments and second moments.
  ckpt::Layout layout() const;

 private:
  const ParameterMap& map_;
  std::int64_t chunks_;
  std::int64_t chunk_size_;
  std::int64_t first_;
};

}  // namespace backstay::train
