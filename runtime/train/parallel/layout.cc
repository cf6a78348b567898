#include "runtime/train/parallel/layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace backstay::train {
namespace {

// Indices along an axis.
struct Steps {
  std::int64_t first = 0;
  std::int64_t count = 1;
  std::int64_t stride = 1;
};

// `across` runs over the context and data axes together.
std::vector<Rank> ranks_at(const ParallelLayout& layout, Steps stages, Steps across, Steps slices) {
  const std::int64_t in_stage = layout.ranks / layout.pipeline;
  std::vector<Rank> found;
  for (std::int64_t stage = 0; stage < stages.count; ++stage) {
    for (std::int64_t index = 0; index < across.count; ++index) {
      for (std::int64_t slice = 0; slice < slices.count; ++slice) {
        found.emplace_back((stages.first + stage * stages.stride) * in_stage +
                           (across.first + index * across.stride) * layout.tensor + slices.first +
                           slice);
      }
    }
  }
  return found;
}

}  // namespace

Seat ParallelLayout::seat_of(Rank rank) const {
  const std::int64_t across = rank.value / tensor % (context * data());
  return {.tensor = rank.value % tensor,
          .context = across % context,
          .data = across / context,
          .stage = rank.value / (ranks / pipeline),
          .expert = across % expert,
          .shard = across % shards(),
          .replica = across / shards()};
}

Rank ParallelLayout::piece_of(Rank rank) const {
  const Seat seat = seat_of(rank);
  return Rank((seat.stage * shards() + seat.shard) * tensor + seat.tensor);
}

std::int64_t ParallelLayout::group_of(Rank rank) const {
  const Seat seat = seat_of(rank);
  return (seat.data * context + seat.context) / std::lcm(context, expert);
}

std::vector<Rank> ParallelLayout::members(Circle circle, Rank rank) const {
  const Seat seat = seat_of(rank);
  const std::int64_t across = seat.data * context + seat.context;
  const Steps replica = {seat.replica * shards(), shards()};
  switch (circle) {
    case Circle::sliced:
      return ranks_at(*this, {seat.stage}, replica, {seat.tensor});
    case Circle::whole:
      return ranks_at(*this, {seat.stage}, replica, {0, tensor});
    case Circle::expert:
      return ranks_at(*this, {seat.stage}, {replica.first + seat.expert, shards() / expert, expert},
                      {seat.tensor});
    case Circle::tied: {
      const bool is_end = seat.stage == 0 || seat.stage == pipeline - 1;
      const std::int64_t ends = is_end ? std::min<std::int64_t>(pipeline, 2) : 0;
      return ranks_at(*this, {0, ends, pipeline - 1}, replica, {seat.tensor});
    }
    case Circle::gate:
      return ranks_at(*this, {0, pipeline}, replica, {0, tensor});
    case Circle::twins:
      return ranks_at(*this, {seat.stage}, {seat.shard, replicas, shards()}, {seat.tensor});
    case Circle::everyone:
      return ranks_at(*this, {0, pipeline}, {0, context * data()}, {0, tensor});
    case Circle::tensor:
      return ranks_at(*this, {seat.stage}, {across}, {0, tensor});
    case Circle::context:
      return ranks_at(*this, {seat.stage}, {across - seat.context, context}, {seat.tensor});
    case Circle::dispatch:
      return ranks_at(*this, {seat.stage}, {across - seat.expert, expert}, {seat.tensor});
    case Circle::pipeline:
      return ranks_at(*this, {0, pipeline}, {across}, {seat.tensor});
  }
  return {};
}

// A micro-batch's circles stay apart from the others, whose collectives may run beside theirs.
Circle ParallelLayout::canonical(Circle circle) const {
  auto first = circle < Circle::tensor ? Circle::sliced : Circle::tensor;
  const std::vector<Rank> wanted = members(circle, Rank(0));
  while (members(first, Rank(0)) != wanted) {
    first = static_cast<Circle>(static_cast<int>(first) + 1);
  }
  return first;
}

std::int64_t ParallelLayout::layer_count(std::int64_t layers, std::int64_t stage) const {
  if (stage == 0 && first_layers > 0) {
    return first_layers;
  }
  if (stage == pipeline - 1 && last_layers > 0) {
    return last_layers;
  }
  return (layers - first_layers - last_layers) /
         (pipeline - (first_layers > 0 ? 1 : 0) - (last_layers > 0 ? 1 : 0));
}

// The model runs through every rank's leg 0, then through every rank's leg 1, and so on.
std::vector<std::int64_t> ParallelLayout::layers_of(std::int64_t layers, std::int64_t stage,
                                                    std::int64_t leg) const {
  const auto before = [&](std::int64_t of_stage, std::int64_t of_leg) {
    return layer_count(layers, of_stage) * of_leg / legs;
  };
  std::int64_t first = 0;
  for (std::int64_t other = 0; other < pipeline; ++other) {
    first += before(other, other < stage ? leg + 1 : leg);
  }
  std::vector<std::int64_t> indices(before(stage, leg + 1) - before(stage, leg));
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

std::string describe(const ParallelLayout& layout) {
  std::string text;
  for (const auto& [name, size] : {std::pair("tensor", layout.tensor),
                                   {"pipeline", layout.pipeline},
                                   {"context", layout.context}}) {
    text += size > 1 ? fmt::format("{} {} x ", name, size) : "";
  }
  text += fmt::format("data {}", layout.data());
  text += layout.legs > 1 ? fmt::format(", {} virtual stages", layout.legs) : "";
  return text + (layout.expert > 1 ? fmt::format(", experts over {}", layout.expert) : "");
}

}  // namespace backstay::train
