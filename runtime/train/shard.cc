#include "runtime/train/shard.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/operators.h"

namespace backstay::train {

Shard::Shard(const ParameterMap& map, Rank rank, const TrainOptions& options) : map_(map) {
  // A chunk is also one thread's task in the optimizer, so a small shard has smaller chunks.
  constexpr std::int64_t kWantedChunks = 32;
  constexpr std::int64_t kSmallest = 64 * kKiB / sizeof(float);
  constexpr std::int64_t kLargest = kMiB / sizeof(float);
  const std::int64_t share = divide_up(map.end, options.shards());
  const std::int64_t aim = divide_up(share, kWantedChunks);
  chunks_ = divide_up(share, std::clamp(aim, kSmallest, kLargest));
  // Twins split the work of adding up their gradients evenly.
  chunk_size_ = round_up(divide_up(share, chunks_),
                         std::lcm(kBlockBytes / sizeof(float), options.optimizer_replicas));
  first_ = options.shard_of(rank).value * size();
}

std::vector<Shard::Overlap> Shard::overlaps() const {
  std::vector<Overlap> found;
  for (const Parameter& parameter : map_.parameters) {
    const std::int64_t begin = std::max(parameter.offset, first_);
    const std::int64_t end = std::min(parameter.offset + parameter.count, first_ + size());
    if (begin < end) {
      found.push_back({parameter, begin - parameter.offset, begin - first_, end - begin});
    }
  }
  return found;
}

ckpt::Layout Shard::layout() const {
  const std::array<std::string, kernels::AdamW::kParts> prefixes = {
      "", std::string(kMomentPrefixes[0]), std::string(kMomentPrefixes[1])};
  ckpt::Layout layout = {.chunk_bytes = chunk_size_ * sizeof(float)};
  for (const std::string& prefix : prefixes) {
    for (const Overlap& overlap : overlaps()) {
      ckpt::Slice slice =
          ckpt::whole({prefix + overlap.parameter.name, DType::f32, overlap.parameter.shape},
                      layout.bytes + overlap.first_in_shard * sizeof(float));
      slice.first = overlap.first_in_parameter;
      slice.count = overlap.count;
      layout.slices.push_back(std::move(slice));
    }
    layout.bytes += size() * sizeof(float);
    for (const Parameter& parameter : map_.parameters) {
      layout.model.push_back(prefix + parameter.name);
    }
  }
  return layout;
}

}  // namespace backstay::train
