#pragma once

#include <cstdint>

namespace backstay::train {

// The shape and constants of a Llama decoder.
struct Architecture {
  std::int64_t layers = 0;
  std::int64_t hidden = 0;
  std::int64_t heads = 0;
  // Heads of keys and values. Each serves heads / query_groups heads of queries.
  std::int64_t query_groups = 0;
  std::int64_t ffn = 0;
  std::int64_t vocabulary = 0;
  std::int64_t sequence = 0;
  double norm_epsilon = 1e-5;
  double rotary_base = 10000;

  std::int64_t head_size() const { return hidden / heads; }
  std::int64_t key_width() const { return query_groups * head_size(); }
  // A token's queries, keys and values, side by side.
  std::int64_t qkv_width() const { return hidden + 2 * key_width(); }
};

}  // namespace backstay::train
