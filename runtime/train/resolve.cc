#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/units.h"
#include "runtime/train/flags.h"
#include "runtime/train/gpu_presence.h"
#include "runtime/train/options.h"
#include "runtime/train/parameters.h"
#include "runtime/train/text_file.h"

namespace backstay::train {
namespace {

struct Preset {
  Architecture architecture;
  std::int64_t global_batch = 0;
};

Preset preset_named(const std::string& name) {
  if (name == "tiny") {
    return {
        {.layers = 4, .hidden = 256, .heads = 4, .ffn = 704, .vocabulary = 256, .sequence = 128},
        8};
  }
  if (name == "small") {
    return {{.layers = 12,
             .hidden = 768,
             .heads = 12,
             .ffn = 2048,
             .vocabulary = 32000,
             .sequence = 256},
            2};
  }
  throw InputError("--model: there is no preset '{}'; choose tiny or small", name);
}

void default_to(std::int64_t& size, std::int64_t fallback) {
  if (size == 0) {
    size = fallback;
  }
}

// The largest micro-batch that divides a rank's samples and keeps activations modest.
std::int64_t default_micro_batch(std::int64_t samples, std::int64_t sequence) {
  constexpr std::int64_t kMostTokens = 2048;
  std::int64_t size = std::min(samples, kMostTokens / sequence);
  while (size > 1 && samples % size != 0) {
    --size;
  }
  return std::max<std::int64_t>(size, 1);
}

void apply_defaults(TrainOptions& options, int ranks) {
  const Preset preset = preset_named(options.model);
  Architecture& shape = options.architecture;
  for (const auto size : {&Architecture::layers, &Architecture::hidden, &Architecture::heads,
                          &Architecture::ffn, &Architecture::vocabulary, &Architecture::sequence}) {
    default_to(shape.*size, preset.architecture.*size);
  }
  default_to(shape.query_groups, options.group_query_attention ? 1 : shape.heads);
  default_to(options.global_batch, preset.global_batch);
  default_to(options.micro_batch,
             default_micro_batch(options.global_batch / ranks, shape.sequence));
  options.bf16 = options.bf16 || !options.fp32;
  if (options.device.empty()) {
    options.device = count_gpus() > 0 ? "cuda" : "cpu";
  }
}

void check_values(TrainOptions& options) {
  for (const Flag& flag : flags_of(options)) {
    std::string objection;
    if (auto* const* integer = std::get_if<std::int64_t*>(&flag.value)) {
      objection = flag.objection(static_cast<double>(**integer));
    } else if (auto* const* real = std::get_if<double*>(&flag.value)) {
      objection = flag.objection(**real);
    }
    if (!objection.empty()) {
      throw InputError("{}: {}", flag.name, objection);
    }
  }
  if (options.bf16 && options.fp32) {
    throw InputError("--bf16 and --fp32 exclude each other; give one");
  }
  if (options.device != "cpu" && options.device != "cuda") {
    throw InputError("--device: there is no device '{}'; choose cpu or cuda", options.device);
  }
  if (options.profile_start > 0 && options.profile_end <= options.profile_start) {
    throw InputError("--profile-step-end must be above --profile-step-start {}",
                     options.profile_start);
  }
}

void check_division(const TrainOptions& options, int ranks) {
  const Architecture& shape = options.architecture;
  if (shape.hidden % shape.heads != 0) {
    throw InputError("--hidden-size {} is not divisible by --num-attention-heads {}", shape.hidden,
                     shape.heads);
  }
  if (shape.head_size() % 2 != 0) {
    throw InputError(
        "--hidden-size {} over --num-attention-heads {} gives heads of size {}, but RoPE needs an "
        "even size",
        shape.hidden, shape.heads, shape.head_size());
  }
  if (shape.heads % shape.query_groups != 0) {
    throw InputError("--num-attention-heads {} is not divisible by --num-query-groups {}",
                     shape.heads, shape.query_groups);
  }
  if (ranks % options.optimizer_replicas != 0) {
    throw InputError("--num-optimizer-replicas {} does not divide {}", options.optimizer_replicas,
                     format_count(ranks, "rank"));
  }
  if (const std::int64_t unit = options.micro_batch * ranks; options.global_batch % unit != 0) {
    throw InputError(
        "--global-batch-size {} is not divisible by {} x --micro-batch-size {}; {} would be",
        options.global_batch, format_count(ranks, "rank"), options.micro_batch,
        round_up(options.global_batch, unit));
  }
}

// Counts only a rank's largest arrays, so that no job that could run is refused.
void check_memory(const TrainOptions& options) {
  const Architecture& shape = options.architecture;
  const double element = size_of(options.precision());
  const double parameters = ParameterMap(shape).count();
  const double state =
      parameters * (element + sizeof(float) + 3.0 * sizeof(float) / options.shards());
  const double per_token =
      shape.layers * (5 * shape.hidden + shape.qkv_width() + 3 * shape.ffn) + shape.vocabulary;
  const double activations = per_token * element * options.micro_batch * shape.sequence;
  const double memory = 1.0 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (state + activations > memory) {
    const auto text = [](double bytes) { return format_bytes(std::min(bytes, 1e18)); };
    throw InputError(
        "the model does not fit in memory: a rank needs at least {} for parameters and {} for "
        "activations, and this machine has {}; choose a smaller {}",
        text(state), text(activations), text(memory),
        state > activations ? "model" : "--micro-batch-size or --seq-length");
  }
}

void resolve_data(TrainOptions& options) {
  if (options.mock_data && !options.data_path.empty()) {
    throw InputError("--data-path and --mock-data exclude each other; give one");
  }
  if (options.mock_data) {
    return;
  }
  if (options.data_path.empty()) {
    throw InputError("there is no data to train on; give --data-path FILE or --mock-data");
  }
  const Mapping file = map_text_file(options.data_path, options.architecture.sequence);
  check_vocabulary(file.bytes(), 0, options.architecture.vocabulary, options.data_path);
  options.data_path = std::filesystem::absolute(options.data_path);
}

}  // namespace

bool divides_among(TrainOptions options, int ranks) {
  apply_defaults(options, ranks);
  return ranks % options.optimizer_replicas == 0 &&
         options.global_batch % (options.micro_batch * ranks) == 0;
}

TrainOptions resized(TrainOptions options, int ranks, std::int64_t micro_batch) {
  options.ranks = ranks;
  options.micro_batch = micro_batch;
  apply_defaults(options, ranks);
  return options;
}

void resolve(TrainOptions& options, int ranks) {
  if (ranks < 1) {
    throw InputError("a job needs at least one rank, not {}", ranks);
  }
  options.ranks = ranks;
  apply_defaults(options, ranks);
  check_values(options);
  check_division(options, ranks);
  if (options.device == "cpu") {
    check_memory(options);
  }
  resolve_data(options);
}

}  // namespace backstay::train
