#include "runtime/train/options.h"

#include <set>

#include "base/bytes.h"
#include "base/error.h"
#include "base/units.h"
#include "runtime/train/flags.h"
#include "runtime/train/footprint.h"
#include "runtime/train/presets.h"

namespace backstay::train {
namespace {

constexpr const char* kRanks = "ranks";

FlagValues values_of(const std::vector<Flag>& flags) {
  FlagValues values;
  for (const Flag& flag : flags) {
    values[flag.name] = flag.binding.text();
  }
  return values;
}

// A recipe names these flags always, and any other only if it differs from a plain Llama's. So a
// new flag leaves stored recipes as they are.
FlagValues recipe_part(Flag::Role role, TrainOptions options) {
  const std::set<std::string> always = {"--num-layers",
                                        "--hidden-size",
                                        "--num-attention-heads",
                                        "--num-query-groups",
                                        "--ffn-hidden-size",
                                        "--vocab-size",
                                        "--seq-length",
                                        "--norm-epsilon",
                                        "--rotary-base",
                                        "--global-batch-size",
                                        "--lr",
                                        "--weight-decay",
                                        "--adam-beta1",
                                        "--adam-beta2",
                                        "--adam-eps",
                                        "--clip-grad",
                                        "--init-method-std",
                                        "--seed",
                                        "--bf16",
                                        "--fp32"};
  const std::vector<Flag> flags = flags_of(options);
  FlagValues values = values_of(flags);
  std::erase_if(values, [&](const auto& value) { return !always.contains(value.first); });
  TrainOptions plain;
  assign(flags_of(plain), values);
  complete(plain.architecture);
  const FlagValues usual = values_of(flags_of(plain));
  values.clear();
  for (const Flag& flag : flags) {
    const std::string text = flag.binding.text();
    if (flag.role == role && (always.contains(flag.name) || text != usual.at(flag.name))) {
      values[flag.name] = text;
    }
  }
  return values;
}

std::string family_of(const Architecture& shape) {
  const char* gated = shape.activation == Activation::geglu ? "Gemma" : "Llama";
  const std::string family = shape.gated() ? gated : "GPT";
  return shape.experts > 0 ? fmt::format("{} with {} experts", family, shape.experts) : family;
}

}  // namespace

std::int64_t TrainOptions::vocabulary_share() const {
  return round_up(architecture.vocabulary, vocabulary_grain * layout.tensor) / layout.tensor;
}

// Each word of a list is an argument of its own, since one may have only 128 KiB.
std::vector<std::string> to_arguments(const TrainOptions& options) {
  TrainOptions copy = options;
  std::vector<std::string> words = {fmt::format("{}={}", kRanks, options.layout.ranks)};
  for (const auto& [name, text] : values_of(flags_of(copy))) {
    for (const std::string& word : words_of(text)) {
      words.push_back(fmt::format("{}={}", name, word));
    }
  }
  return words;
}

TrainOptions from_arguments(std::span<const std::string> words) {
  FlagValues values;
  for (const std::string& word : words) {
    const std::size_t equals = word.find('=');
    const auto [value, is_new] = values.try_emplace(word.substr(0, equals));
    value->second +=
        (is_new ? std::string() : std::string(1, kSeparator)) + word.substr(equals + 1);
  }
  if (!values.contains(kRanks)) {
    throw InputError("the training options don't say how many ranks there are");
  }
  TrainOptions options;
  assign(flags_of(options), values);
  options.layout.ranks = std::stoi(values.at(kRanks));
  return options;
}

FlagValues identity(const TrainOptions& options) {
  FlagValues values = recipe_part(Flag::Role::identity, options);
  if (options.has_data()) {
    values["--data-path"] = data::identity_of(options.data, options.sampling());
  }
  return values;
}

FlagValues settings(const TrainOptions& options) {
  return recipe_part(Flag::Role::setting, options);
}

Architecture architecture_in(const FlagValues& recipe) {
  Architecture shape;
  assign(flags_of(shape), recipe);
  complete(shape);
  return shape;
}

FlagValues flags_for(const Architecture& architecture) {
  Architecture shape = architecture;
  complete(shape);
  return values_of(flags_of(shape));
}

std::string describe(const TrainOptions& options) {
  const Architecture& shape = options.architecture;
  return fmt::format(
      "{}{}, {}, {} parameters, {}{}{}, {} x {} tokens a step, on {}",
      options.model == kMegatron || inherits_model(options) ? "" : options.model + " ",
      family_of(shape), format_count(shape.layers, "layer"), abbreviate(parameter_count(shape)),
      name_of(options.precision()), options.fp8 ? " and FP8" : "",
      options.device == "cpu" ? "" : " with CUDA", options.global_batch, shape.sequence,
      options.has_data() ? data::describe(options.data) : "no data yet");
}

std::string describe_layout(const TrainOptions& options) {
  if (options.layout.splits_model()) {
    return ", as " + describe(options.layout);
  }
  return preset_named(options.model).layout.empty()
             ? ""
             : ", in plain data parallelism and not the preset's layout";
}

std::int64_t tokens_per_step(const TrainOptions& options) {
  return options.global_batch * options.architecture.sequence;
}

}  // namespace backstay::train
