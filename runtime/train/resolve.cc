#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "runtime/train/flags.h"
#include "runtime/train/footprint.h"
#include "runtime/train/gpu_presence.h"
#include "runtime/train/options.h"
#include "runtime/train/parallel/fit.h"
#include "runtime/train/presets.h"

namespace backstay::train {
namespace {

// The preset, then the checkpoint and the tokenizer, then the user.
void apply_flags(TrainOptions& options) {
  const std::vector<Flag> flags = flags_of(options);
  options.model = model_name(options);
  assign(flags, preset_named(options.model).flags);
  if (inherits_model(options)) {
    options.architecture = architecture_in(options.inherited);
  }
  if (const auto batch = options.inherited.find("--global-batch-size");
      options.global_batch == 0 && batch != options.inherited.end()) {
    assign(flags, {*batch});
  }
  assign(flags, options.given);
  if (options.given.contains("--data-path") && !options.given.contains("--mock-data")) {
    options.data.mock = false;
  }
  Architecture& shape = options.architecture;
  if (!inherits_model(options) && !options.given.contains("--vocab-size")) {
    const std::int64_t tokens = data::vocabulary_of(options.data);
    shape.vocabulary = tokens > 0 ? tokens : shape.vocabulary;
  }
  if (shape.query_groups == 0 && options.group_query_attention) {
    shape.query_groups = 1;
  }
  // Rotary positions have no table for a checkpoint's length to be the limit of.
  if (shape.positions == Positions::rotary &&
      !options.given.contains("--max-position-embeddings")) {
    shape.max_positions = std::max(shape.max_positions, shape.sequence);
  }
}

void apply_defaults(TrainOptions& options) {
  constexpr std::int64_t kEvalBatches = 100;
  const auto is_given = [&](const char* name) { return options.given.contains(name); };
  options.bf16 = options.bf16 || !(options.fp16 || options.fp32);
  if (options.device.empty()) {
    options.device = count_gpus() > 0 ? "cuda" : "cpu";
  }
  if (is_given("--eval-interval") && !is_given("--eval-iters")) {
    options.eval_batches = kEvalBatches;
  }
  if (options.profile && !is_given("--profile-step-end")) {
    options.profile_start = is_given("--profile-step-start") ? options.profile_start : 10;
    options.profile_end = options.profile_start + 2;
  }
}

void check_shape(const TrainOptions& options) {
  constexpr double kMostParameters = 1e14;
  constexpr std::int64_t kMostExperts = 1 << 18;
  const Architecture& shape = options.architecture;
  if (shape.layers == 0 || shape.hidden == 0 || shape.heads == 0 || shape.sequence == 0) {
    throw InputError(
        "the model has no shape; give --num-layers, --hidden-size, --num-attention-heads and "
        "--seq-length, or a --model");
  }
  if (shape.hidden % shape.heads != 0 && !options.given.contains("--kv-channels") &&
      shape.head_size == shape.hidden / shape.heads) {
    throw InputError("--hidden-size {} is not divisible by --num-attention-heads {}", shape.hidden,
                     shape.heads);
  }
  if (shape.positions == Positions::rotary && shape.head_size % 2 != 0) {
    throw InputError(
        "--hidden-size {} and --num-attention-heads {} have heads of size {}, but RoPE needs an "
        "even size",
        shape.hidden, shape.heads, shape.head_size);
  }
  if (shape.heads % shape.query_groups != 0) {
    throw InputError("--num-attention-heads {} is not divisible by --num-query-groups {}",
                     shape.heads, shape.query_groups);
  }
  if (shape.sequence > shape.max_positions) {
    throw InputError("--seq-length {} is above --max-position-embeddings {}", shape.sequence,
                     shape.max_positions);
  }
  if (shape.experts > 0 && shape.picks > shape.experts) {
    throw InputError("--moe-router-topk {} is above --num-experts {}", shape.picks, shape.experts);
  }
  if (parameter_count(shape) > kMostParameters || shape.layers * shape.experts > kMostExperts) {
    throw InputError("the model does not fit the limits of {} parameters and {} experts in all",
                     abbreviate(kMostParameters), kMostExperts);
  }
}

void check_choices(const TrainOptions& options) {
  if (std::ranges::count(std::array{options.bf16, options.fp16, options.fp32}, true) > 1) {
    throw InputError("--bf16, --fp16 and --fp32 exclude each other; give one");
  }
  if (options.first_moments != options.second_moments) {
    throw InputError("--exp-avg-dtype and --exp-avg-sq-dtype must be the same");
  }
  if (options.device != "cpu" && options.device != "cuda") {
    throw InputError("--device: there is no device '{}'; choose cpu or cuda", options.device);
  }
  if (options.profile_start > 0 && options.profile_end <= options.profile_start) {
    throw InputError("--profile-step-end must be above --profile-step-start {}",
                     options.profile_start);
  }
  if (options.recompute_method == RecomputeMethod::block && options.recompute_layers == 0) {
    throw InputError("--recompute-method block needs --recompute-num-layers");
  }
  if (options.loss_scaling.initial < options.loss_scaling.least) {
    throw InputError("--initial-loss-scale is below --min-loss-scale");
  }
}

void check_schedule(const TrainOptions& options) {
  const LearningRate& rate = options.lr;
  std::string in_steps;
  std::string in_samples;
  for (const auto& [stem, length] : {std::pair<std::string, Length>("--train", options.budget),
                                     {"--lr-warmup", rate.warmup},
                                     {"--lr-decay", rate.decay_length},
                                     {"--lr-wsd-decay", rate.ending_length}}) {
    in_steps = length.steps > 0 ? fmt::format("{}-iters", stem) : in_steps;
    in_samples = length.samples > 0 ? fmt::format("{}-samples", stem) : in_samples;
    if (length.tokens > 0 && length.steps + length.samples > 0) {
      throw InputError("{}-tokens and {} exclude each other; give one", stem,
                       stem + (length.steps > 0 ? "-iters" : "-samples"));
    }
  }
  if (!in_steps.empty() && !in_samples.empty()) {
    throw InputError("{} counts steps and {} counts samples; use one unit", in_steps, in_samples);
  }
  if (rate.warmup_fraction > 0 && rate.warmup.is_given()) {
    throw InputError("--lr-warmup-fraction and a warm-up's length exclude each other; give one");
  }
  if (rate.decay == Decay::wsd && !rate.ending_length.is_given()) {
    throw InputError("--lr-decay-style WSD needs --lr-wsd-decay-iters, -samples or -tokens");
  }
  if (rate.least > rate.most) {
    throw InputError("--min-lr {} is above --lr {}", rate.least, rate.most);
  }
}

// A preset's layout stands only whole, and only where it fits or the user has shaped its pipeline.
// Such a preset has a micro-batch for every rank.
void choose_layout(TrainOptions& options) {
  const FlagValues flags = preset_named(options.model).layout;
  if (!flags.empty() && options.global_batch == 0) {
    options.global_batch = options.micro_batch * options.layout.ranks;
  }
  const auto is_given = [&](const auto& flag) { return options.given.contains(flag.first); };
  TrainOptions preset = options;
  assign(flags_of(preset), flags);
  const ParallelLayout& layout = preset.layout;
  const bool is_shaped = options.layers_in_leg + layout.first_layers + layout.last_layers > 0;
  if (TrainOptions trial = preset;
      std::ranges::none_of(flags, is_given) && (is_shaped || fit(trial).empty())) {
    options = preset;
  }
}

void resolve_model(TrainOptions& options, int ranks) {
  if (ranks < 1) {
    throw InputError("a job needs at least one rank, not {}", ranks);
  }
  options = {options.given, options.inherited};
  options.layout.ranks = ranks;
  apply_flags(options);
  complete(options.architecture);
  apply_defaults(options);
  check_shape(options);
  check_choices(options);
  check_schedule(options);
  choose_layout(options);
}

void resolve_steps(TrainOptions& options) {
  constexpr std::int64_t kUsualSteps = 1000;
  const std::int64_t samples =
      options.budget.in_samples(options.global_batch, options.architecture.sequence);
  if (options.max_steps == 0) {
    options.max_steps = options.budget.is_given() ? samples / options.global_batch : kUsualSteps;
  }
  if (options.max_steps == 0) {
    throw InputError("the budget of {} is less than one step of --global-batch-size {}",
                     format_count(samples, "sample"), options.global_batch);
  }
}

// Counts only a rank's largest arrays, so that no job that could run is refused.
void check_memory(const TrainOptions& options) {
  const double memory = 1.0 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const Footprint needs = footprint_of(options, Rank(0));
  const double state = needs.weights + needs.state;
  if (needs.total() > memory) {
    const auto text = [](double bytes) { return format_bytes(std::min(bytes, 1e18)); };
    throw InputError(
        "the model does not fit in memory: a rank needs at least {} for parameters and {} for "
        "activations, and this machine has {}; choose a smaller {}",
        text(state), text(needs.activations), text(memory),
        state > needs.activations ? "model" : "--micro-batch-size or --seq-length");
  }
}

void resolve_data(TrainOptions& options) {
  if (options.dry_run && !options.has_data()) {
    return;
  }
  data::resolve(options.data, options.sampling());
  if (options.eval_batches > 0 &&
      !data::open_dataset(options.data, options.sampling(), data::Split::validation)) {
    throw InputError(
        "there is no validation data to evaluate on; give it a share, as in --split 98,2,0, or "
        "give --eval-iters 0");
  }
}

}  // namespace

std::string model_name(const TrainOptions& options) {
  if (const auto model = options.given.find("--model"); model != options.given.end()) {
    return model->second;
  }
  // Megatron requires this flag, and no preset needs it.
  return options.given.contains("--max-position-embeddings") ? kMegatron : "tiny";
}

bool inherits_model(const TrainOptions& options) {
  return !options.given.contains("--model") && options.inherited.contains("--num-layers");
}

bool is_dry_run(const TrainOptions& options) {
  const auto flag = options.given.find("--dry-run");
  return flag != options.given.end() && flag->second == "true";
}

bool divides_among(TrainOptions options, int ranks) {
  resolve_model(options, ranks);
  return fit(options).empty();
}

void resolve(TrainOptions& options, int ranks) {
  resolve_model(options, ranks);
  const TrainOptions unfitted = options;
  if (const std::string why = fit(options); !why.empty()) {
    const std::string nearest = unfitted.layout.splits_model() ? nearest_layouts(unfitted) : "";
    throw InputError("{}{}{}", why, nearest.empty() ? "" : ". The nearest that work: ", nearest);
  }
  resolve_steps(options);
  if (options.device == "cpu" && !options.dry_run) {
    check_memory(options);
  }
  resolve_data(options);
}

TrainOptions resized(TrainOptions options, int ranks) {
  if (ranks != options.layout.ranks && !options.given.contains("--micro-batch-size")) {
    options.micro_batch = 0;
  }
  options.layout.ranks = ranks;
  if (const std::string why = fit(options); !why.empty()) {
    throw InputError("{}", why);
  }
  return options;
}

bool can_resize(const TrainOptions& options, int ranks) try {
  resized(options, ranks);
  return true;
} catch (const InputError&) {
  return false;
}

}  // namespace backstay::train
