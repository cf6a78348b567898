#include "runtime/train/parallel/fit.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/bytes.h"
#include "base/error.h"
#include "base/units.h"

namespace backstay::train {
namespace {

constexpr const char* kTensor = "--tensor-model-parallel-size";
constexpr const char* kPipeline = "--pipeline-model-parallel-size";
constexpr const char* kContext = "--context-parallel-size";
constexpr const char* kExpert = "--expert-model-parallel-size";

struct Quantity {
  std::string name;
  std::int64_t value = 0;
};

void require_divisible(const Quantity& whole, const Quantity& part) {
  if (whole.value % part.value != 0) {
    throw InputError("{} {} is not divisible by {} {}", whole.name, whole.value, part.name,
                     part.value);
  }
}

void check_ranks(const ParallelLayout& layout) {
  if (layout.ranks % (layout.tensor * layout.pipeline * layout.context) != 0) {
    throw InputError("{} {} x {} {} x {} {} does not divide {}", kTensor, layout.tensor, kPipeline,
                     layout.pipeline, kContext, layout.context, format_count(layout.ranks, "rank"));
  }
  const std::int64_t copies = layout.context * layout.data();
  const std::string ranks = format_count(copies, "rank") +
                            (copies < layout.ranks ? " with the same part of the model" : "");
  if (copies % layout.replicas != 0) {
    throw InputError("--num-optimizer-replicas {} does not divide {}", layout.replicas, ranks);
  }
  if (layout.shards() % layout.expert != 0) {
    throw InputError("{} {} x --num-optimizer-replicas {} does not divide {}", kExpert,
                     layout.expert, layout.replicas, ranks);
  }
}

void check_widths(const Architecture& shape, const ParallelLayout& layout) {
  const Quantity tensor = {kTensor, layout.tensor};
  const Quantity context = {kContext, layout.context};
  require_divisible({"--num-attention-heads", shape.heads}, tensor);
  require_divisible({"--num-query-groups", shape.query_groups}, tensor);
  require_divisible({"--ffn-hidden-size", shape.ffn}, tensor);
  require_divisible({"--moe-ffn-hidden-size", shape.expert_ffn}, tensor);
  require_divisible({"--seq-length", shape.sequence}, context);
  require_divisible({"a rank's head count", shape.heads / layout.tensor}, context);
  if (const std::int64_t groups = shape.query_groups / layout.tensor;
      layout.context % groups != 0) {
    require_divisible({"a rank's query group count", groups}, context);
  }
  if (layout.expert > 1 && shape.experts == 0) {
    throw InputError("{} {} needs --num-experts", kExpert, layout.expert);
  }
  require_divisible({"--num-experts", shape.experts}, {kExpert, layout.expert});
}

void fit_stages(TrainOptions& options) {
  ParallelLayout& layout = options.layout;
  const std::int64_t layers = options.architecture.layers;
  const std::int64_t named = (layout.first_layers > 0 ? 1 : 0) + (layout.last_layers > 0 ? 1 : 0);
  const std::int64_t stages = layout.pipeline - named;
  const std::int64_t rest = layers - layout.first_layers - layout.last_layers;
  if (named == 0) {
    require_divisible({"--num-layers", layers}, {kPipeline, layout.pipeline});
  } else if (stages < 0 || rest < stages || (stages == 0 ? rest : rest % stages) != 0) {
    throw InputError(
        "--decoder-first-pipeline-num-layers and --decoder-last-pipeline-num-layers leave {} of "
        "--num-layers {}, which the other {} of {} {} can't share evenly",
        rest, layers, stages, kPipeline, layout.pipeline);
  }
  const Quantity most = {
      "a stage's layer count",
      std::max(layout.layer_count(layers, 0), layout.layer_count(layers, layout.pipeline / 2))};
  if (layout.pipeline == 1) {
    layout.legs = 1;
  } else if (options.layers_in_leg > 0) {
    require_divisible(most, {"--num-layers-per-virtual-pipeline-stage", options.layers_in_leg});
    layout.legs = most.value / options.layers_in_leg;
  }
  require_divisible(most, {"--num-virtual-stages-per-pipeline-rank", layout.legs});
}

// The largest that divides a pipeline's samples, fills the pipeline and keeps activations modest.
std::int64_t default_micro_batch(const TrainOptions& options) {
  constexpr std::int64_t kMostTokens = 2048;
  constexpr std::int64_t kBatchesForEachBubble = 4;
  const std::int64_t samples = options.global_batch / options.layout.data();
  const std::int64_t batches =
      std::max<std::int64_t>(1, kBatchesForEachBubble * (options.layout.pipeline - 1));
  const std::int64_t most =
      std::min(samples / batches, kMostTokens / options.architecture.sequence);
  const std::int64_t length = options.architecture.sequence / options.layout.context;
  // Tensor-parallel ranks share out its tokens.
  const std::int64_t least = options.layout.tensor / std::gcd(options.layout.tensor, length);
  std::int64_t size = most / least * least;
  while (size > least && samples % size != 0) {
    size -= least;
  }
  return std::max(size, least);
}

void fit_batch(TrainOptions& options) {
  const std::int64_t data = options.layout.data();
  if (options.micro_batch == 0) {
    options.micro_batch = default_micro_batch(options);
  }
  const std::int64_t unit = options.micro_batch * data;
  if (options.global_batch == 0) {
    options.global_batch = unit;
  }
  if (options.global_batch % unit != 0) {
    throw InputError(
        "--global-batch-size {} is not divisible by {} x --micro-batch-size {}; {} would be",
        options.global_batch,
        format_count(data, data == options.layout.ranks ? "rank" : "data-parallel group"),
        options.micro_batch, round_up(options.global_batch, unit));
  }
  require_divisible({"a rank's count of tokens in a micro-batch", options.rows()},
                    {kTensor, options.layout.tensor});
}

std::vector<std::int64_t> divisors_of(std::int64_t number) {
  std::vector<std::int64_t> found;
  for (std::int64_t each = 1; each <= number; ++each) {
    if (number % each == 0) {
      found.push_back(each);
    }
  }
  return found;
}

// The flags that change `wanted` into `found`, and how far apart the two are.
std::pair<double, std::string> difference(const ParallelLayout& wanted,
                                          const ParallelLayout& found) {
  double distance = 0;
  std::vector<std::string> flags;
  for (const auto& [name, size] : {std::pair(kTensor, &ParallelLayout::tensor),
                                   {kPipeline, &ParallelLayout::pipeline},
                                   {kContext, &ParallelLayout::context},
                                   {kExpert, &ParallelLayout::expert}}) {
    if (wanted.*size != found.*size) {
      distance += 1 + std::abs(std::log2(wanted.*size) - std::log2(found.*size));
      flags.push_back(fmt::format("{} {}", name, found.*size));
    }
  }
  return {distance, fmt::format("{}", fmt::join(flags, " "))};
}

}  // namespace

std::string fit(TrainOptions& options) try {
  check_ranks(options.layout);
  check_widths(options.architecture, options.layout);
  fit_stages(options);
  fit_batch(options);
  return "";
} catch (const InputError& error) {
  return error.what();
}

std::string nearest_layouts(const TrainOptions& options) {
  constexpr std::size_t kMostNamed = 3;
  const Architecture& shape = options.architecture;
  const std::int64_t ranks = options.layout.ranks;
  std::multimap<double, ParallelLayout> by_distance;
  ParallelLayout layout = options.layout;
  for (const std::int64_t tensor : divisors_of(std::gcd(ranks, shape.query_groups))) {
    for (const std::int64_t context : divisors_of(std::gcd(ranks, shape.heads) / tensor)) {
      for (const std::int64_t pipeline : divisors_of(ranks / tensor / context)) {
        for (const std::int64_t expert : divisors_of(std::max<std::int64_t>(shape.experts, 1))) {
          std::tie(layout.tensor, layout.context, layout.pipeline, layout.expert) =
              std::tuple(tensor, context, pipeline, expert);
          by_distance.emplace(difference(options.layout, layout).first, layout);
        }
      }
    }
  }
  std::vector<std::string> named;
  for (const auto& [distance, candidate] : by_distance) {
    if (named.size() == kMostNamed) {
      break;
    }
    TrainOptions trial = options;
    trial.layout = candidate;
    TrainOptions plain = trial;
    plain.layout.legs = 1;
    plain.layers_in_leg = plain.layout.first_layers = plain.layout.last_layers = 0;
    const std::string flags = difference(options.layout, candidate).second;
    if (fit(trial).empty()) {
      named.push_back(flags);
    } else if (fit(plain).empty()) {
      named.push_back(flags + (flags.empty() ? "" : " and ") + "no virtual or uneven stages");
    }
  }
  return fmt::format("{}", fmt::join(named, ", or "));
}

}  // namespace backstay::train
