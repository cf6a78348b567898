#include "runtime/train/presets.h"

#include <fmt/format.h>

#include <initializer_list>
#include <utility>
#include <vector>

#include "base/error.h"

namespace backstay::train {
namespace {

// Of two values for a flag, the later counts.
FlagValues merge(std::initializer_list<FlagValues> parts) {
  FlagValues all;
  for (FlagValues part : parts) {
    part.merge(all);
    all = std::move(part);
  }
  return all;
}

// A size of 0 follows from the others.
FlagValues shape(int layers, int hidden, int heads, int groups = 0, int ffn = 0) {
  return {{"--num-layers", std::to_string(layers)},
          {"--hidden-size", std::to_string(hidden)},
          {"--num-attention-heads", std::to_string(heads)},
          {"--num-query-groups", std::to_string(groups)},
          {"--ffn-hidden-size", std::to_string(ffn)}};
}

FlagValues text(int vocabulary, int sequence) {
  return {{"--vocab-size", std::to_string(vocabulary)}, {"--seq-length", std::to_string(sequence)}};
}

FlagValues layout(int tensor, int pipeline, int legs, int context) {
  return {{"--tensor-model-parallel-size", std::to_string(tensor)},
          {"--pipeline-model-parallel-size", std::to_string(pipeline)},
          {"--num-virtual-stages-per-pipeline-rank", std::to_string(legs)},
          {"--context-parallel-size", std::to_string(context)}};
}

FlagValues gpt() {
  return {{"--normalization", "LayerNorm"}, {"--position-embedding-type", "learned_absolute"},
          {"--activation", "gelu"},         {"--add-bias-linear", "true"},
          {"--tie-embeddings", "true"},     {"--hidden-dropout", "0.1"},
          {"--attention-dropout", "0.1"},   {"--scaled-init", "true"}};
}

FlagValues gemma() {
  return {{"--activation", "geglu"},
          {"--apply-layernorm-1p", "true"},
          {"--norm-epsilon", "1e-6"},
          {"--tie-embeddings", "true"},
          {"--scale-embeddings", "true"}};
}

using Presets = std::vector<std::pair<std::string, Preset>>;

void add_small_ones(Presets& all) {
  const FlagValues experts = {{"--num-experts", "4"}, {"--moe-aux-loss-coeff", "0.01"}};
  const FlagValues own_ffn = {{"--ffn-hidden-size", "0"}};
  for (const auto& [name, flags] : {
           std::pair(
               "tiny",
               merge({shape(4, 256, 4, 0, 704), text(256, 128), {{"--global-batch-size", "8"}}})),
           std::pair("small", merge({shape(12, 768, 12, 0, 2048),
                                     text(32000, 256),
                                     {{"--global-batch-size", "2"}}})),
       }) {
    all.push_back({name, {flags}});
    all.push_back({name + std::string("-gpt"), {merge({flags, gpt(), own_ffn})}});
    all.push_back({name + std::string("-gemma"), {merge({flags, gemma()})}});
    all.push_back({name + std::string("-moe"), {merge({flags, experts})}});
  }
}

void add_llamas(Presets& all) {
  const FlagValues long_run = {{"--micro-batch-size", "1"},
                               {"--mock-data", "true"},
                               {"--lr", "3e-4"},
                               {"--scaled-init", "true"}};
  const FlagValues llama = merge({long_run,
                                  text(128256, 8192),
                                  {{"--rotary-base", "500000"}, {"--use-rope-scaling", "true"}}});
  const auto add = [&](const char* name, const FlagValues& size, const FlagValues& spread) {
    all.push_back({name, {merge({llama, size}), spread}});
  };
  add("36M", shape(12, 768, 16, 8, 2688), layout(2, 2, 3, 2));
  all.push_back({"2B",
                 {merge({long_run, gemma(), shape(18, 2048, 8, 1, 16384), text(256000, 8192)}),
                  layout(1, 1, 1, 2)}});
  add("8B", shape(32, 4096, 32, 8, 14336), layout(1, 1, 1, 2));
  add("70B", shape(80, 8192, 64, 8, 28672), layout(4, 4, 4, 2));
  add("70Bt", shape(4, 8192, 64, 8, 28672), layout(4, 1, 1, 2));
  add("405B", shape(126, 16384, 128, 8, 53248), layout(8, 18, 7, 1));
  add("405Bt", shape(4, 16384, 128, 8, 53248), layout(2, 2, 2, 2));
}

// The rates are those of GPT-3's paper.
void add_gpts(Presets& all) {
  const FlagValues experts = {{"--moe-aux-loss-coeff", "0.01"},
                              {"--moe-expert-capacity-factor", "1"}};
  const auto add = [&](const char* name, const FlagValues& size, const char* lr) {
    all.push_back({name, {merge({gpt(), text(50257, 2048), experts, size, {{"--lr", lr}}})}});
  };
  add("gpt2", merge({shape(12, 768, 12), text(50257, 1024)}), "6e-4");
  add("0.125B", shape(12, 768, 12), "6e-4");
  add("0.35B", shape(24, 1024, 16), "3e-4");
  add("0.76B", shape(24, 1536, 16), "2.5e-4");
  add("1.3B", shape(24, 2048, 16), "2e-4");
  add("2.7B", shape(32, 2560, 32), "1.6e-4");
  add("6.7B", shape(32, 4096, 32), "1.2e-4");
  add("13B", shape(40, 5120, 40), "1e-4");
  add("175B", shape(96, 12288, 96), "6e-5");
  const FlagValues megatron = {{"--vocab-size", "50257"},
                               {"--lr", "1e-4"},
                               {"--lr-decay-style", "linear"},
                               {"--weight-decay", "0.01"},
                               {"--adam-beta2", "0.999"}};
  all.push_back({kMegatron, {merge({gpt(), megatron})}});
}

void default_to(std::int64_t& size, std::int64_t fallback) {
  if (size == 0) {
    size = fallback;
  }
}

}  // namespace

Preset preset_named(const std::string& name) {
  Presets all;
  add_small_ones(all);
  add_llamas(all);
  add_gpts(all);
  std::vector<std::string_view> names;
  for (const auto& [known, preset] : all) {
    // Launch scripts give a size in billions with no unit.
    if (known == name || known == name + "B") {
      return preset;
    }
    names.push_back(known);
  }
  throw InputError("--model: there is no preset '{}'; choose one of {}", name,
                   fmt::join(names, ", "));
}

void complete(Architecture& shape) {
  constexpr std::int64_t kGrain = 64;
  const std::int64_t gated_ffn = std::max(kGrain, 8 * shape.hidden / 3 / kGrain * kGrain);
  default_to(shape.query_groups, shape.heads);
  default_to(shape.head_size, shape.hidden / std::max<std::int64_t>(shape.heads, 1));
  default_to(shape.ffn, shape.activation == Activation::swiglu ? gated_ffn : 4 * shape.hidden);
  default_to(shape.sequence, shape.max_positions);
  default_to(shape.max_positions, shape.sequence);
  default_to(shape.expert_ffn, shape.ffn);
  // One expert's weight would always be 1, and the router would learn nothing.
  shape.pre_softmax = shape.pre_softmax || shape.picks == 1;
  if (shape.experts == 1) {
    shape.experts = 0;
  }
}

}  // namespace backstay::train
