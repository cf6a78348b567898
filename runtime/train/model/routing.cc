#include "runtime/train/model/routing.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/bytes.h"

namespace backstay::train {
namespace {

struct Choice {
  // Gates are positive, so their bits are in their order.
  std::int32_t gate_bits = 0;
  // In the whole micro-batch.
  std::int64_t token = 0;
  // Among this rank's choices; -1 for another rank's.
  std::int64_t own = -1;
};

std::vector<std::vector<Choice>> by_expert(const TrainOptions& options, std::int64_t context_rank,
                                           std::span<const std::int32_t> decisions) {
  const Architecture& shape = options.architecture;
  const std::int64_t each = options.rows() * shape.picks;
  const std::int64_t length = shape.sequence / options.layout.context;
  std::vector<std::vector<Choice>> choices(shape.experts);
  for (std::int64_t rank = 0; rank < options.layout.context; ++rank) {
    const auto of_rank = decisions.subspan(2 * rank * each, 2 * each);
    for (std::int64_t index = 0; index < each; ++index) {
      if (of_rank[index] < 0 || of_rank[index] >= shape.experts) {
        throw kernels::Disconnected("another rank left the step before its tokens were routed");
      }
      const std::int64_t row = index / shape.picks;
      choices[of_rank[index]].push_back(
          {of_rank[each + index], row / length * shape.sequence + rank * length + row % length,
           rank == context_rank ? index : -1});
    }
  }
  return choices;
}

void keep_best(std::vector<Choice>& choices, std::int64_t capacity) {
  if (std::ssize(choices) > capacity) {
    std::ranges::nth_element(choices, choices.begin() + capacity, {}, [](const Choice& choice) {
      return std::pair(-std::int64_t{choice.gate_bits}, choice.token);
    });
    choices.resize(capacity);
    std::ranges::sort(choices, {}, &Choice::token);
  }
}

}  // namespace

std::vector<kernels::Window> runs_for(std::span<const std::int32_t> counts) {
  std::vector<kernels::Window> runs;
  std::int64_t end = 0;
  for (const std::int64_t count : counts) {
    const std::int64_t rows = round_up(count, kExpertRowGrain);
    runs.push_back({end, end + rows});
    end = runs.back().end;
  }
  return runs;
}

Routing route(const TrainOptions& options, std::int64_t context_rank,
              std::span<const std::int32_t> decisions) {
  const Architecture& shape = options.architecture;
  const double even_share =
      1.0 * options.micro_batch * shape.sequence * shape.picks / shape.experts;
  auto choices = by_expert(options, context_rank, decisions);
  Routing routing;
  for (std::vector<Choice>& of_expert : choices) {
    routing.wanted.push_back(std::ssize(of_expert));
    if (shape.capacity_factor > 0) {
      keep_best(of_expert, std::ceil(even_share * shape.capacity_factor));
    }
    std::erase_if(of_expert, [](const Choice& choice) { return choice.own < 0; });
    routing.counts.push_back(std::ssize(of_expert));
  }
  routing.runs = runs_for(routing.counts);
  routing.places.assign(options.rows() * shape.picks, -1);
  routing.tokens.assign(routing.runs.back().end, -1);
  routing.gates.assign(routing.tokens.size(), 0);
  for (std::int64_t expert = 0; expert < shape.experts; ++expert) {
    std::int64_t place = routing.runs[expert].begin;
    for (const Choice& choice : choices[expert]) {
      routing.places[choice.own] = place;
      routing.tokens[place] = choice.own / shape.picks;
      routing.gates[place++] = std::bit_cast<float>(choice.gate_bits);
    }
  }
  return routing;
}

}  // namespace backstay::train
