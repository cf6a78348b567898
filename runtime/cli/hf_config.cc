#include "runtime/cli/hf_config.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "runtime/coordinator/job_spec.h"

namespace backstay::cli {
namespace {

using nlohmann::json;
using train::Activation;
using train::Architecture;

constexpr std::int64_t kLargestSize = 1 << 24;
constexpr std::int64_t kMostBlocks = 1 << 17;
constexpr int kDeepest = 32;
// What an imported model trains at unless it is told: its own limit may be in the millions.
constexpr std::int64_t kLongestDefaultSequence = 2048;
constexpr std::int64_t kGpt2Vocabulary = 50257;
constexpr const char* kTanhGelu = "gelu_pytorch_tanh";

struct FamilyNames {
  const char* type;
  const char* model_class;
  const char* title;
  // Transformers' own, which config.json may leave out.
  const char* defaults;
};

// In the order of Family.
constexpr FamilyNames kFamilies[] = {
    {"gpt2", "GPT2LMHeadModel", "GPT-2",
     R"({"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
         "activation_function": "gelu_new", "resid_pdrop": 0.1, "attn_pdrop": 0.1,
         "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true})"},
    {"llama", "LlamaForCausalLM", "Llama",
     R"({"hidden_act": "silu", "max_position_embeddings": 2048, "rms_norm_eps": 1e-6,
         "rope_theta": 1e4, "tie_word_embeddings": false})"},
    {"gemma", "GemmaForCausalLM", "Gemma",
     R"({"hidden_act": "gelu_pytorch_tanh", "max_position_embeddings": 8192, "rms_norm_eps": 1e-6,
         "rope_theta": 1e4, "tie_word_embeddings": true, "head_dim": 256,
         "num_key_value_heads": 16})"},
    {"mixtral", "MixtralForCausalLM", "Mixtral",
     R"({"hidden_act": "silu", "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
         "rope_theta": 1e6, "tie_word_embeddings": false, "num_key_value_heads": 8,
         "num_experts_per_tok": 2, "num_local_experts": 8})"}};

const FamilyNames& names_of(Family family) {
  return kFamilies[static_cast<int>(family)];
}

// A JSON object in which null counts as absent.
class Fields {
 public:
  explicit Fields(json object) : object_(std::move(object)) {}

  json get(const char* key) const { return object_.value(key, json()); }
  bool has(const char* key) const { return !get(key).is_null(); }
  bool is_on(const char* key) const { return get(key) == true; }

  std::int64_t size(const char* key, std::int64_t otherwise = 0) const {
    const json value = has(key) || otherwise == 0 ? get(key) : json(otherwise);
    if (!value.is_number_integer() || value < 1 || value > kLargestSize) {
      throw Error("{} must be a whole number from 1 to {}", key, kLargestSize);
    }
    return value;
  }
  double number(const char* key) const {
    if (has(key) && (!get(key).is_number() || get(key) < 0)) {
      throw Error("{} must be a number, and not negative", key);
    }
    return has(key) ? get(key).get<double>() : 0;
  }
  void require(const char* key, const std::vector<json>& allowed) const {
    if (has(key) && std::ranges::count(allowed, get(key)) == 0) {
      refuse(key);
    }
  }
  [[noreturn]] void refuse(const char* key) const {
    throw Error("Backstay's model can't express {} = {:.80}", key, get(key).dump());
  }

 private:
  json object_;
};

void read_gpt2(const Fields& config, Architecture& shape) {
  config.require("activation_function", {"gelu_new", kTanhGelu, "gelu_fast"});
  config.require("scale_attn_weights", {true});
  config.require("scale_attn_by_inverse_layer_idx", {false});
  shape.layers = config.size("n_layer");
  shape.hidden = config.size("n_embd");
  shape.heads = shape.query_groups = config.size("n_head");
  shape.head_size = shape.hidden / shape.heads;
  shape.ffn = config.size("n_inner", 4 * shape.hidden);
  shape.max_positions = config.size("n_positions");
  shape.normalization = train::Normalization::layer;
  shape.norm_epsilon = config.number("layer_norm_epsilon");
  shape.positions = train::Positions::learned;
  shape.activation = Activation::gelu;
  shape.bias = true;
  shape.hidden_dropout = config.number("resid_pdrop");
  shape.attention_dropout = config.number("attn_pdrop");
}

void read_rope(const Fields& config, Architecture& shape) {
  const json given = config.get(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const Fields rope(given.is_null() ? json::object() : given);
  const char* type = rope.has("rope_type") ? "rope_type" : "type";
  rope.require(type, {"default", "llama3"});
  rope.require("partial_rotary_factor", {1});
  config.require("partial_rotary_factor", {1});
  shape.positions = train::Positions::rotary;
  shape.rotary_base = (rope.has("rope_theta") ? rope : config).number("rope_theta");
  shape.rope_scaling = rope.get(type) == "llama3";
  if (shape.rope_scaling) {
    constexpr const char* kOriginal = "original_max_position_embeddings";
    rope.require("low_freq_factor", {1});
    rope.require("high_freq_factor", {4});
    if (rope.size(kOriginal, shape.max_positions) != 8192) {
      rope.refuse(kOriginal);
    }
    shape.rope_factor = rope.number("factor");
  }
}

// Gemma and Mixtral are Llama with a few changes.
void read_llama(const Fields& config, Family family, Architecture& shape) {
  // Gemma's first releases say "gelu", and mean the tanh form.
  config.require("hidden_act", {"silu", "swish", "gelu_new", kTanhGelu,
                                family == Family::gemma ? "gelu" : kTanhGelu});
  config.require("use_bidirectional_attention", {false});
  config.require("router_jitter_noise", {0});
  shape.layers = config.size("num_hidden_layers");
  shape.hidden = config.size("hidden_size");
  shape.heads = config.size("num_attention_heads");
  shape.query_groups = config.size("num_key_value_heads", shape.heads);
  shape.head_size = config.size("head_dim", shape.hidden / shape.heads);
  shape.ffn = config.size("intermediate_size");
  shape.max_positions = config.size("max_position_embeddings");
  if (config.size("sliding_window", shape.max_positions) < shape.max_positions) {
    config.refuse("sliding_window");
  }
  shape.normalization = train::Normalization::rms;
  shape.norm_epsilon = config.number("rms_norm_eps");
  const json activation = config.get("hidden_act");
  shape.activation =
      activation == "silu" || activation == "swish" ? Activation::swiglu : Activation::geglu;
  shape.bias = family == Family::llama && config.is_on("mlp_bias");
  if (config.is_on("attention_bias") != shape.bias) {
    throw Error("Backstay's model can't express an attention_bias that differs from mlp_bias");
  }
  shape.zero_centered_norm = shape.scale_embeddings = family == Family::gemma;
  shape.attention_dropout = config.number("attention_dropout");
  read_rope(config, shape);
  if (family == Family::mixtral) {
    shape.experts = config.size("num_local_experts");
    shape.picks = config.size("num_experts_per_tok");
    shape.expert_interval = 1;
    if (shape.picks == 1) {
      // Mixtral would weigh the one expert by 1, and we weigh it by its probability.
      config.refuse("num_experts_per_tok");
    }
    shape.expert_ffn = shape.ffn;
  }
}

HfModel read_model(const json& given) {
  const json type = given.value("model_type", json());
  // Without a sliding window, Mistral is Llama.
  const json wanted = type == "mistral" ? json("llama") : type;
  const auto* names =
      std::ranges::find_if(kFamilies, [&](const FamilyNames& each) { return wanted == each.type; });
  if (names == std::end(kFamilies)) {
    throw Error(
        "model_type is {:.80}, and Backstay trains gpt2, llama, gemma and mixtral. To import its "
        "tensors as they are, give --format safetensors",
        type.dump());
  }
  json merged = json::parse(names->defaults);
  if (type == "mistral") {
    merged.update({{"sliding_window", 4096}, {"max_position_embeddings", 131072}});
  }
  merged.update(given);
  const Fields config(merged);
  config.require("quantization_config", {});
  config.require("add_cross_attention", {false});
  HfModel model{static_cast<Family>(names - kFamilies)};
  Architecture& shape = model.architecture;
  model.family == Family::gpt2 ? read_gpt2(config, shape) : read_llama(config, model.family, shape);
  shape.vocabulary = config.size("vocab_size");
  shape.tied = config.is_on("tie_word_embeddings");
  shape.sequence = std::min(shape.max_positions, kLongestDefaultSequence);
  if (shape.layers * (1 + shape.experts) > kMostBlocks) {
    throw Error("it has more than {} layers and experts", kMostBlocks);
  }
  // The trainer's flags have ranges of their own.
  train::architecture_in(train::flags_for(shape));
  return model;
}

json write_gpt2(const Architecture& shape) {
  const json end_of_text = shape.vocabulary == kGpt2Vocabulary ? json(kGpt2Vocabulary - 1) : json();
  return {{"n_layer", shape.layers},
          {"n_embd", shape.hidden},
          {"n_head", shape.heads},
          {"n_inner", shape.ffn},
          {"n_positions", shape.max_positions},
          {"activation_function", "gelu_new"},
          {"layer_norm_epsilon", shape.norm_epsilon},
          {"embd_pdrop", shape.hidden_dropout},
          {"resid_pdrop", shape.hidden_dropout},
          {"attn_pdrop", shape.attention_dropout},
          {"bos_token_id", end_of_text},
          {"eos_token_id", end_of_text}};
}

// Transformers 5 reads rope_parameters. Version 4, and other programs, read the two beside it.
json write_rope(const Architecture& shape) {
  json parameters{{"rope_type", "default"}};
  if (shape.rope_scaling) {
    parameters = {{"rope_type", "llama3"},
                  {"factor", shape.rope_factor},
                  {"low_freq_factor", 1.0},
                  {"high_freq_factor", 4.0},
                  {"original_max_position_embeddings", 8192}};
  }
  parameters["rope_theta"] = shape.rotary_base;
  json config{{"rope_theta", shape.rotary_base}, {"rope_parameters", parameters}};
  if (shape.rope_scaling) {
    config["rope_scaling"] = parameters;
  }
  return config;
}

json write_llama(const Architecture& shape, Family family) {
  json config = write_rope(shape);
  config.update({{"num_hidden_layers", shape.layers},
                 {"hidden_size", shape.hidden},
                 {"num_attention_heads", shape.heads},
                 {"num_key_value_heads", shape.query_groups},
                 {"head_dim", shape.head_size},
                 {"intermediate_size", family == Family::mixtral ? shape.expert_ffn : shape.ffn},
                 {"max_position_embeddings", shape.max_positions},
                 {"hidden_act", shape.activation == Activation::swiglu ? "silu" : kTanhGelu},
                 {"rms_norm_eps", shape.norm_epsilon},
                 {"attention_dropout", shape.attention_dropout},
                 // Only the tokenizer knows them, and the defaults would be wrong for most.
                 {"bos_token_id", nullptr},
                 {"eos_token_id", nullptr},
                 {"pad_token_id", nullptr}});
  if (family == Family::llama) {
    config["attention_bias"] = config["mlp_bias"] = shape.bias;
  } else if (family == Family::mixtral) {
    config["num_local_experts"] = shape.experts;
    config["num_experts_per_tok"] = std::max<std::int64_t>(2, shape.picks);
  }
  return config;
}

}  // namespace

train::FlagValues flags_that_matter(Architecture shape) {
  const Architecture plain{};
  shape.sequence = 1;
  shape.hidden_dropout = shape.attention_dropout = shape.balance_coefficient = 0;
  shape.rope_scaling = shape.rope_scaling && shape.positions == train::Positions::rotary;
  shape.rope_factor = shape.rope_scaling ? shape.rope_factor : plain.rope_factor;
  if (shape.positions == train::Positions::learned) {
    shape.rotary_base = plain.rotary_base;
  }
  if (shape.experts > 0) {
    shape.ffn = shape.expert_ffn;
  } else {
    shape.picks = shape.expert_interval = shape.expert_ffn = 1;
    shape.pre_softmax = shape.static_gate = false;
    shape.capacity_factor = 0;
  }
  return train::flags_for(shape);
}

HfModel parse_hf_config(const std::string& text, const std::string& file) try {
  return read_model(json::parse(text, [](int depth, json::parse_event_t, json&) {
    return depth <= kDeepest ? true : throw Error("it is nested too deeply");
  }));
} catch (const std::exception& error) {
  throw InputError("{}: {}", file, error.what());
}

Family family_of(const Architecture& shape) {
  if (shape.experts > 0) {
    return Family::mixtral;
  }
  if (shape.positions == train::Positions::learned || shape.activation == Activation::gelu) {
    return Family::gpt2;
  }
  return shape.zero_centered_norm || shape.scale_embeddings ? Family::gemma : Family::llama;
}

std::string make_hf_config(const Architecture& shape) {
  const Family family = family_of(shape);
  json config = family == Family::gpt2 ? write_gpt2(shape) : write_llama(shape, family);
  config.update({{"model_type", names_of(family).type},
                 {"architectures", json::array({names_of(family).model_class})},
                 {"vocab_size", shape.vocabulary},
                 {"tie_word_embeddings", shape.tied},
                 {"dtype", "float32"},
                 {"torch_dtype", "float32"}});
  // What doesn't come back from the file is what the family lacks.
  Architecture back = read_model(config).architecture;
  // Each layer is given a copy of the one router.
  back.static_gate = shape.static_gate;
  const std::string lost =
      coordinator::describe_differences(flags_that_matter(back), flags_that_matter(shape));
  if (!lost.empty()) {
    throw InputError(
        "Hugging Face's {}, the nearest family, can't express this model: {}. --format safetensors "
        "exports its tensors as they are",
        names_of(family).title, lost);
  }
  return config.dump(2) + "\n";
}

}  // namespace backstay::cli
