#include "runtime/train/footprint.h"

#include <fmt/core.h>

#include "runtime/train/parallel/schedule.h"
#include "runtime/train/parameters.h"
#include "runtime/train/shard.h"

namespace backstay::train {
namespace {

// Elements that a layer keeps for each of a rank's rows.
double layer_activations(const TrainOptions& options, std::int64_t layer) {
  const Architecture& shape = options.architecture;
  const double slices = options.layout.tensor;
  const double widths = shape.gated() ? 3 : 2;
  const double network = shape.has_experts(layer)
                             ? shape.picks * (widths * shape.expert_ffn / slices + 2 * shape.hidden)
                             : widths * shape.ffn / slices;
  return (slices == 1 ? 2 * shape.hidden : 0) + network +
         (2 * shape.hidden + shape.qkv_width() + shape.query_width()) / slices;
}

double activations_of(const TrainOptions& options, const Seat& seat) {
  const ParallelLayout& layout = options.layout;
  const Architecture& shape = options.architecture;
  // More than this many change no depth.
  const std::int64_t batches = std::min(options.micro_batches(), 4 * layout.pipeline);
  const Schedule schedule = schedule_of(seat.stage, layout.pipeline, layout.legs, batches);
  double kept = seat.stage == layout.pipeline - 1 ? options.vocabulary_share() : 0;
  double shared = 0;
  for (std::int64_t leg = 0; leg < layout.legs; ++leg) {
    std::int64_t nth = 0;
    for (const std::int64_t layer : layout.layers_of(shape.layers, seat.stage, leg)) {
      const double all = layer_activations(options, layer);
      const bool recomputed = options.recomputes(nth++);
      kept += schedule.depths[leg] * (recomputed ? 1.0 * shape.hidden / layout.tensor : all);
      shared = std::max(shared, recomputed ? all : 0);
    }
  }
  return (kept + shared) * options.rows() * size_of(options.precision());
}

}  // namespace

// In closed form, since it is what tells that a model is too large to list.
double parameter_count(const Architecture& shape) {
  const double hidden = shape.hidden;
  const double bias = shape.bias ? 1 : 0;
  const auto network = [&](double width) {
    return (shape.gated() ? 2 : 1) * width * (hidden + bias) + hidden * (width + bias);
  };
  const double norm = (shape.normalization == Normalization::layer ? 2 : 1) * hidden;
  const double attention =
      shape.qkv_width() * (hidden + bias) + hidden * (shape.query_width() + bias);
  const double sparse = shape.experts > 0 ? divide_up(shape.layers, shape.expert_interval) : 0;
  const double routers = shape.static_gate ? 1 : sparse;
  const double rows = (shape.tied ? 1 : 2) * shape.vocabulary +
                      (shape.positions == Positions::learned ? shape.max_positions : 0);
  return rows * hidden + norm + shape.layers * (2 * norm + attention) +
         (shape.layers - sparse) * network(shape.ffn) +
         shape.experts * (sparse * network(shape.expert_ffn) + routers * hidden);
}

std::string abbreviate(double count) {
  for (const auto& [unit, letter] : {std::pair(1e12, 'T'), {1e9, 'B'}, {1e6, 'M'}}) {
    if (count >= unit) {
      return fmt::format("{:.1f}{}", count / unit, letter);
    }
  }
  return fmt::format("{}", count);
}

Footprint footprint_of(const TrainOptions& options, Rank rank) {
  const Seat seat = options.layout.seat_of(rank);
  const ParameterMap map(options, seat);
  Footprint footprint = {.state = static_cast<double>(Shard(map, rank, options).bytes()),
                         .activations = activations_of(options, seat)};
  for (const Pool& pool : map.pools) {
    footprint.weights += 1.0 * pool.end * (size_of(options.precision()) + sizeof(float));
  }
  return footprint;
}

}  // namespace backstay::train
