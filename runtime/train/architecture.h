#pragma once

#include <cstdint>

namespace backstay::train {

enum class Normalization { rms, layer };
enum class Positions { rotary, learned };
// GELU is the tanh form.
enum class Activation { swiglu, geglu, gelu };

// The shape and constants of a decoder. What has a default here is Llama's.
struct Architecture {
  std::int64_t layers = 0;
  std::int64_t hidden = 0;
  std::int64_t heads = 0;
  // Heads of keys and values. Each serves heads / query_groups heads of queries.
  std::int64_t query_groups = 0;
  std::int64_t head_size = 0;
  std::int64_t ffn = 0;
  std::int64_t vocabulary = 0;
  std::int64_t sequence = 0;
  std::int64_t max_positions = 0;

  Normalization normalization = Normalization::rms;
  double norm_epsilon = 1e-5;
  // Norms scale by 1 + their weights.
  bool zero_centered_norm = false;
  Positions positions = Positions::rotary;
  double rotary_base = 10000;
  // Llama 3.1's, which stretches the low frequencies by `rope_factor`.
  bool rope_scaling = false;
  double rope_factor = 8;
  Activation activation = Activation::swiglu;
  // On a layer's linear maps. LayerNorm always has one.
  bool bias = false;
  // The head is the embedding.
  bool tied = false;
  // By the root of `hidden`.
  bool scale_embeddings = false;
  double hidden_dropout = 0;
  double attention_dropout = 0;

  // 0 for a dense model.
  std::int64_t experts = 0;
  std::int64_t picks = 2;
  std::int64_t expert_interval = 1;
  std::int64_t expert_ffn = 0;
  // The chosen experts' probabilities are not made to sum to 1.
  bool pre_softmax = false;
  // All layers share one router.
  bool static_gate = false;
  double balance_coefficient = 0;
  // 0 drops no token.
  double capacity_factor = 0;

  bool gated() const { return activation != Activation::gelu; }
  bool has_experts(std::int64_t layer) const { return experts > 0 && layer % expert_interval == 0; }
  std::int64_t query_width() const { return heads * head_size; }
  std::int64_t key_width() const { return query_groups * head_size; }
  // A token's queries, keys and values, side by side.
  std::int64_t qkv_width() const { return query_width() + 2 * key_width(); }
};

}  // namespace backstay::train
