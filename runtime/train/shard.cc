#include "runtime/train/shard.h"

#include <algorithm>

namespace backstay::train {
namespace {

// A chunk is also one thread's task in the optimizer, so a small run has smaller chunks. Large runs
// of one piece have the same, which lets the optimizer take the checksums of them all.
void cut_into_chunks(Shard::Run& run, std::int64_t share, const TrainOptions& options) {
  constexpr std::int64_t kWantedChunks = 32;
  constexpr std::int64_t kSmallest = 64 * kKiB / sizeof(float);
  constexpr std::int64_t kLargest = kMiB / sizeof(float);
  const std::int64_t aim = divide_up(share, kWantedChunks);
  run.chunks = divide_up(share, std::clamp(aim, kSmallest, kLargest));
  run.chunk_size =
      aim >= kLargest && options.layout.splits_model()
          ? kLargest
          : round_up(divide_up(share, run.chunks), kBlockBytes / size_of(options.moments()));
}

}  // namespace

Shard::Shard(const ParameterMap& map, Rank rank, const TrainOptions& options)
    : map_(map), options_(options), rank_(rank) {
  const std::size_t moment_bytes = size_of(options.moments());
  for (std::size_t pool = 0; pool < map.pools.size(); ++pool) {
    if (map.pools[pool].end > 0) {
      const std::vector<Rank> holders = options.layout.members(map.pools[pool].holders, rank);
      Run& run = runs_.emplace_back(
          Run{pool, std::ssize(holders), std::ranges::find(holders, rank) - holders.begin()});
      cut_into_chunks(run, divide_up(map.pools[pool].end, run.holders), options);
      run.decayed =
          std::clamp<std::int64_t>(map.pools[pool].matrices_end - run.first(), 0, run.size());
      chunk_bytes_ = std::max(chunk_bytes_, run.chunk_size * moment_bytes);
    }
  }
  for (Run& run : runs_) {
    run.offset = bytes_;
    run.bytes = round_up(run.size() * (sizeof(float) + 2 * moment_bytes), chunk_bytes_);
    bytes_ += run.bytes;
  }
  if (options.fp16) {
    loss_scale_offset_ = bytes_;
    bytes_ += chunk_bytes_;
  }
}

std::vector<Shard::Overlap> Shard::overlaps(const Run& run) const {
  std::vector<Overlap> found;
  for (const Parameter& parameter : map_.pools[run.pool].parameters) {
    const std::int64_t begin = std::max(parameter.offset, run.first());
    const std::int64_t end = std::min(parameter.offset + parameter.count, run.first() + run.size());
    if (begin < end) {
      found.push_back({parameter, begin - parameter.offset, begin - run.first(), end - begin});
    }
  }
  return found;
}

ckpt::Layout Shard::layout() const {
  const std::array<std::string, 3> prefixes = {"", std::string(kMomentPrefixes[0]),
                                               std::string(kMomentPrefixes[1])};
  ckpt::Layout layout = {.bytes = bytes_,
                         .chunk_bytes = chunk_bytes_,
                         .optional = {prefixes[1], prefixes[2], kLossScaleName}};
  for (const Run& run : runs_) {
    std::uint64_t offset = run.offset;
    for (const std::string& prefix : prefixes) {
      const DType type = prefix.empty() ? DType::f32 : options_.moments();
      for (const auto& [parameter, first_in_box, first_in_run, count] : overlaps(run)) {
        layout.slices.push_back({{prefix + parameter.name, type, parameter.shape},
                                 parameter.box_start,
                                 parameter.box_shape,
                                 first_in_box,
                                 count,
                                 offset + first_in_run * size_of(type)});
      }
      offset += run.size() * size_of(type);
    }
  }
  if (loss_scale_offset_) {
    const ckpt::Shape numbers = {sizeof(LossScale) / sizeof(double)};
    layout.slices.push_back(
        ckpt::whole({kLossScaleName, DType::f64, numbers, options_.layout.piece_of(rank_)},
                    *loss_scale_offset_));
  }
  for (const ckpt::LogicalTensor& tensor : tensors_of(options_.architecture)) {
    for (const std::string& prefix : prefixes) {
      layout.model.push_back(prefix + tensor.name);
    }
  }
  return layout;
}

}  // namespace backstay::train
