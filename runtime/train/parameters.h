#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/train/architecture.h"

namespace backstay::train {

// A logical tensor of the model, under its Hugging Face name. Matrices are [outputs, inputs].
struct Parameter {
  std::string name;
  std::vector<std::int64_t> shape;
  std::int64_t offset = 0;
  std::int64_t count = 0;

  bool is_matrix() const { return shape.size() > 1; }
};

// Where each parameter lies in one flat array, in elements. Weights, gradients and the optimizer's
// state all have this order. Parameters that one product uses together are adjacent, matrices come
// before vectors, and the gaps that alignment leaves hold zeros.
struct ParameterMap {
  static constexpr std::int64_t kAlignment = 64;

  struct Layer {
    std::int64_t qkv = 0;
    std::int64_t attention_out = 0;
    std::int64_t gate_up = 0;
    std::int64_t down = 0;
    std::int64_t attention_norm = 0;
    std::int64_t ffn_norm = 0;
  };

  explicit ParameterMap(const Architecture& architecture);

  // Elements of all parameters, without the gaps.
  std::int64_t count() const;

  std::vector<Parameter> parameters;
  std::int64_t embedding = 0;
  std::vector<Layer> layers;
  std::int64_t head = 0;
  std::int64_t final_norm = 0;
  std::int64_t matrices_end = 0;
  std::int64_t end = 0;
};

}  // namespace backstay::train
