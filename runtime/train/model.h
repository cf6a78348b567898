#pragma once

#include <functional>
#include <vector>

#include "kernels/operators.h"
#include "runtime/train/arena.h"
#include "runtime/train/parameters.h"

namespace backstay::train {

// Queues an operator.
using Launch = std::function<void(const kernels::Operator&)>;

// What a pass does with its work. What these throw passes through.
struct Pass {
  Launch launch;
  // Called before the first operator that reads a bucket's weights.
  std::function<void(std::size_t bucket)> needs_weights = [](std::size_t) {};
  // Called after the last operator that writes a bucket's gradients.
  std::function<void(std::size_t bucket)> made_gradients = [](std::size_t) {};
};

// One micro-batch, in device memory.
struct MicroBatch {
  const std::int32_t* tokens = nullptr;
  const std::int32_t* targets = nullptr;
  // Each token's loss counts this much in the gradients.
  float weight = 1;
  // Whether to add to the gradients, or to replace them.
  bool accumulate = false;
  // Gets the tokens' losses added to it, unweighted.
  double* loss = nullptr;
};

// The Llama decoder: its activations, and the operators of its forward and backward pass.
class Model {
 public:
  // `weights` and the fp32 `gradients` are in the order of `map`. Activations have the type of the
  // weights, and live in `arena`. `angles` is rope_angles() on the device.
  Model(const Architecture& shape, const ParameterMap& map, std::int64_t samples, Arena& arena,
        kernels::Array weights, kernels::Array gradients, kernels::Array angles);

  // The flat array in parts: the vectors (which end it), the embedding, each layer's matrices and
  // the head. A pass needs their weights in this order, and makes their gradients in the reverse.
  static std::vector<kernels::Window> buckets(const ParameterMap& map);

  // The forward and backward pass.
  void differentiate(const MicroBatch& batch, const Pass& pass) const;

 private:
  // A product with weights, out = in x weight^T, and where the weights' gradient goes.
  struct Linear {
    kernels::Matmul product;
    kernels::Array gradient;

    void backward(kernels::Array out_gradient, kernels::Array in_gradient, bool accumulate,
                  const Launch& launch) const;
  };

  struct Norm {
    kernels::Norm op;
    kernels::Array gradient;
  };

  struct Layer {
    Norm attention_norm;
    Linear qkv;
    kernels::Rope rope;
    kernels::Attention attention;
    Linear attention_out;
    Norm ffn_norm;
    Linear gate_up;
    kernels::Activate swiglu;
    Linear down;
  };

  class Builder;

  static void forward(const Layer& layer, const Launch& launch);
  void backward(const Layer& layer, bool accumulate, const Launch& launch) const;
  void backward(const Norm& norm, const Launch& launch) const;

  kernels::Gather embed_;
  std::vector<Layer> layers_;
  Norm final_norm_;
  Linear head_;
  kernels::CrossEntropy loss_;

  // The gradients that operators only add to.
  kernels::Zero clear_embedding_;
  kernels::Zero clear_vectors_;

  // What a layer adds to the residual stream; in the backward pass, a gradient of that width.
  kernels::Array branch_;
  kernels::Array stream_gradient_;
  // The gradient of the queries, keys and values, or of SwiGLU's output.
  kernels::Array wide_gradient_;
};

// The table that kernels::Rope takes.
std::vector<float> rope_angles(const Architecture& shape);

}  // namespace backstay::train
