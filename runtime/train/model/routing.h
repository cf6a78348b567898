#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/communicator.h"
#include "runtime/train/options.h"

namespace backstay::train {

// An expert's rows are padded to a multiple of this, so that products come in few shapes.
constexpr std::int64_t kExpertRowGrain = 32;

// One padded run after another, from row 0.
std::vector<kernels::Window> runs_for(std::span<const std::int32_t> counts);

// A rank's tokens in order of their experts.
struct Routing {
  // By expert: the choices of it in the whole micro-batch, and this rank's that it takes.
  std::vector<std::int64_t> wanted;
  std::vector<std::int32_t> counts;
  std::vector<kernels::Window> runs;
  // For each of the rank's choices, its row in that order; -1 if it is dropped.
  std::vector<std::int32_t> places;
  // For each row in that order, its token, or -1 for padding; and that token's gate.
  std::vector<std::int32_t> tokens;
  std::vector<float> gates;
};

// `decisions` has, for each context-parallel rank, its choices and then the bits of their gates. An
// expert that is over its capacity keeps the highest gates, and of equal ones the earliest tokens,
// so the layout changes nothing. Throws Disconnected for a choice that no router made. Pure.
Routing route(const TrainOptions& options, std::int64_t context_rank,
              std::span<const std::int32_t> decisions);

}  // namespace backstay::train
