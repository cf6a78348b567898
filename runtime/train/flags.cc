#include "runtime/train/flags.h"

#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstdlib>

namespace backstay::train {
namespace {

void add_flag(CLI::App& app, const Flag& flag, bool& value) {
  app.add_flag(flag.name, value, flag.help);
}

void add_flag(CLI::App& app, const Flag& flag, std::string& value) {
  app.add_option(flag.name, value, flag.help)->capture_default_str();
}

template <class Number>
void add_flag(CLI::App& app, const Flag& flag, Number& value) {
  const std::string names = flag.alias.empty() ? flag.name : flag.name + "," + flag.alias;
  CLI::Option* option = app.add_option(names, value, flag.help);
  option->check([flag](const std::string& text) {
    char* end = nullptr;
    const double number = std::strtod(text.c_str(), &end);
    return text.empty() || *end != '\0' ? fmt::format("'{}' is not a number", text)
                                        : flag.objection(number);
  });
  if (value != 0) {
    option->capture_default_str();
  }
}

}  // namespace

std::string Flag::text() const {
  return std::visit([](const auto* member) { return fmt::format("{}", *member); }, value);
}

std::string Flag::objection(double number) const {
  if (number >= least && number <= most) {
    return "";
  }
  return fmt::format("must be from {} to {}, not {}", least, most, number);
}

std::vector<Flag> flags_of(TrainOptions& options) {
  using enum Flag::Role;
  constexpr double kWidest = 1 << 20;
  constexpr double kLongest = 1 << 24;
  constexpr double kHuge = 1e30;
  constexpr double kTiny = 1e-30;
  constexpr double kBelowOne = 0.9999999;
  Architecture& shape = options.architecture;
  return {
      {"--model", &options.model, free, "Preset for the shape and batch: tiny or small"},
      {"--num-layers", &shape.layers, identity, "Transformer layers", 1, 1 << 14},
      {"--hidden-size", &shape.hidden, identity, "Width of the residual stream", 1, kWidest},
      {"--num-attention-heads", &shape.heads, identity, "Query heads", 1, kWidest},
      {"--group-query-attention", &options.group_query_attention, free,
       "Share keys and values among query heads (one group, unless --num-query-groups)"},
      {"--num-query-groups", &shape.query_groups, identity, "Key and value heads", 1, kWidest},
      {"--ffn-hidden-size", &shape.ffn, identity, "Width of the SwiGLU network", 1, kWidest},
      {"--vocab-size", &shape.vocabulary, identity, "Distinct tokens", 1, kLongest},
      {"--seq-length", &shape.sequence, identity, "Tokens in a sample", 1, kLongest},
      {"--norm-epsilon", &shape.norm_epsilon, setting, "RMSNorm's epsilon", kTiny, 1},
      {"--rotary-base", &shape.rotary_base, setting, "RoPE's base", 1, kHuge},
      {"--micro-batch-size", &options.micro_batch, free,
       "Samples in one forward and backward pass of a rank", 1, kLongest},
      {"--global-batch-size", &options.global_batch, identity, "Samples in a step, over all ranks",
       1, kLongest},
      {"--max-steps", &options.max_steps, free, "The step to train to", 1, 1e11, "--train-iters"},
      {"--num-optimizer-replicas", &options.optimizer_replicas, free,
       "Live copies of the sharded optimizer state, which then needs no replicas", 1, kWidest},
      {"--lr", &options.lr, setting, "Learning rate, constant", 0, kHuge},
      {"--weight-decay", &options.weight_decay, setting, "AdamW's decay of matrices", 0, 1e3},
      {"--adam-beta1", &options.adam_beta1, setting, "Decay of the first moment", 0, kBelowOne},
      {"--adam-beta2", &options.adam_beta2, setting, "Decay of the second moment", 0, kBelowOne},
      {"--adam-eps", &options.adam_eps, setting, "AdamW's epsilon", kTiny, 1},
      {"--clip-grad", &options.clip_grad, setting, "Largest gradient norm; 0 for no clipping", 0,
       kHuge},
      {"--init-method-std", &options.init_std, setting, "Deviation of the initial matrices", 0,
       1e3},
      {"--seed", &options.seed, identity, "Seed of the initial weights and sample order", 0, 9e15},
      {"--bf16", &options.bf16, setting, "Compute in bf16, with fp32 master weights (the default)"},
      {"--fp32", &options.fp32, setting, "Compute in fp32"},
      {"--device", &options.device, free, "cpu or cuda; by default cuda if the machine has a GPU"},
      {"--check-weights-interval", &options.check_weights_interval, free,
       "Steps between comparisons of the ranks' weights; 0 for none", 0, 1e11},
      {"--profile-step-start", &options.profile_start, free,
       "Start the CUDA profiler after this step", 0, 1e11},
      {"--profile-step-end", &options.profile_end, free, "Stop the CUDA profiler after this step",
       0, 1e11},
      {"--data-path", &options.data_path, free, "A text file, read as byte tokens"},
      {"--mock-data", &options.mock_data, free, "Train on random tokens"},
  };
}

void add_training_flags(CLI::App& app, TrainOptions& options) {
  for (const Flag& flag : flags_of(options)) {
    std::visit([&](auto* member) { add_flag(app, flag, *member); }, flag.value);
    app.get_option(flag.name)->group("Training")->take_last();
  }
}

}  // namespace backstay::train
