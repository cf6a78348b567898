#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/layout.h"
#include "kernels/communicator.h"
#include "runtime/train/options.h"

namespace backstay::train {

// A rank's box of one of the model's logical tensors. These have the names of Hugging Face's Llama
// in every family, and matrices are [outputs, inputs].
struct Parameter {
  std::string name;
  ckpt::Shape shape;
  ckpt::Shape box_start;
  ckpt::Shape box_shape;
  // Of the initial values.
  float mean = 0;
  float deviation = 0;
  // In its pool, in elements.
  std::int64_t offset = 0;
  std::int64_t count = 0;
};

// The parameters that one circle of ranks holds alike, in one flat array. Their weights, gradients
// and optimizer state all have this order. Those that one product uses together are adjacent,
// matrices come before vectors, and the gaps that alignment and padding leave hold zeros.
struct Pool {
  static constexpr std::int64_t kAlignment = 64;

  Circle holders = Circle::sliced;
  std::vector<Parameter> parameters;
  std::int64_t matrices_end = 0;
  std::int64_t end = 0;
};

// Elements of one of a rank's pools.
struct Extent {
  std::size_t pool = 0;
  kernels::Window window;
};

// Where each of a rank's parameters lies. What the rank doesn't have is left empty.
struct ParameterMap {
  // A linear map or a norm. Of the ranks whose results are summed, only the first has the bias.
  struct Affine {
    std::optional<Extent> weight;
    std::optional<Extent> bias;
  };

  struct Network {
    Affine in;
    Affine out;
  };

  struct Layer {
    std::int64_t index = 0;
    Affine attention_norm;
    Affine qkv;
    Affine attention_out;
    Affine ffn_norm;
    Affine router;
    // One, or the rank's experts.
    std::vector<Network> networks;
    std::size_t bucket = 0;
  };

  ParameterMap(const TrainOptions& options, const Seat& seat);

  // In order of their circles, which every rank's collectives follow.
  std::vector<Pool> pools;
  Affine embedding;
  Affine positions;
  Affine static_gate;
  std::vector<std::vector<Layer>> legs;
  Affine final_norm;
  Affine head;
  std::size_t head_bucket = 0;
  // The weights of the last norm on this rank.
  Extent last_norm;
  // What travels together. Bucket 0 has what is needed first and whose gradients are whole last:
  // the embeddings, the static gate and the vectors. Then come each layer's matrices, and the head.
  std::vector<std::vector<Extent>> buckets;
};

// The whole model's weights.
std::vector<ckpt::LogicalTensor> tensors_of(const Architecture& shape);

}  // namespace backstay::train
