#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/ids.h"
#include "ckpt/layout.h"
#include "runtime/train/options.h"
#include "runtime/train/parameters.h"

namespace backstay::train {

// The optimizer state that one rank keeps: a run of each of its pools. A pool's holders have runs
// of one size, a whole number of chunks, so the last reach past the pool's end.
class Shard {
 public:
  struct Run {
    std::size_t pool = 0;
    // The ranks that have a run of this pool, and this one's place among them.
    std::int64_t holders = 1;
    std::int64_t index = 0;
    std::int64_t chunks = 0;
    std::int64_t chunk_size = 0;
    // Its matrices end here.
    std::int64_t decayed = 0;
    // Where its master weights and moments lie in the piece, in whole chunks of that.
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;

    std::int64_t size() const { return chunks * chunk_size; }
    std::int64_t first() const { return index * size(); }
  };

  // The part of a parameter's box that lies in a run.
  struct Overlap {
    const Parameter& parameter;
    std::int64_t first_in_box = 0;
    std::int64_t first_in_run = 0;
    std::int64_t count = 0;
  };

  // What a checkpoint puts before a parameter's name for each of its Adam moments.
  static constexpr std::array<std::string_view, 2> kMomentPrefixes = {"optimizer.exp_avg.",
                                                                      "optimizer.exp_avg_sq."};
  static constexpr const char* kLossScaleName = "optimizer.loss_scale";

  // `map` and `options` must outlive it.
  Shard(const ParameterMap& map, Rank rank, const TrainOptions& options);

  // One for each pool that isn't empty.
  const std::vector<Run>& runs() const { return runs_; }
  std::vector<Overlap> overlaps(const Run& run) const;

  // Of the piece.
  std::uint64_t bytes() const { return bytes_; }
  std::uint64_t chunk_bytes() const { return chunk_bytes_; }
  // With fp16, the chunk that starts with the LossScale.
  std::optional<std::uint64_t> loss_scale_offset() const { return loss_scale_offset_; }

  // The rank's piece of a checkpoint.
  ckpt::Layout layout() const;

 private:
  const ParameterMap& map_;
  const TrainOptions& options_;
  Rank rank_;
  std::vector<Run> runs_;
  std::uint64_t chunk_bytes_ = 0;
  std::uint64_t bytes_ = 0;
  std::optional<std::uint64_t> loss_scale_offset_;
};

}  // namespace backstay::train
