#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/train/model/branch.h"
#include "runtime/train/model/vocabulary.h"

namespace backstay::train {

// A run of the transformer's layers, with the activations of one micro-batch.
class Leg {
 public:
  // What all of a rank's legs use, and must outlive them.
  struct Shared {
    const ParameterMap& map;
    const Residual& residual;
    kernels::Array angles;
    // Null, except for the model's first leg and its last.
    const Embedding* embedding = nullptr;
    const Head* head = nullptr;
  };

  Leg(Wiring& wiring, const Shared& shared, const std::vector<ParameterMap::Layer>& layers);

  void forward(const Pass& pass);
  void backward(const Pass& pass);

  // The stream's own rows, or their gradient, as they come from a neighbour and as they go to one.
  kernels::Array incoming(bool backward) const { return backward ? output_ : input_; }
  kernels::Array outgoing(bool backward) const { return backward ? input_gradient_ : output_; }

 private:
  struct Block {
    Normalizer norm;
    std::unique_ptr<Branch> branch;
    DropoutSite site = DropoutSite::attention;
  };

  struct Layer {
    std::int64_t index = 0;
    std::size_t bucket = 0;
    bool recomputed = false;
    std::array<Block, 2> blocks;
  };

  Normalizer add_norm(const char* name, const ParameterMap::Affine& at, kernels::Array sum);
  void forward(const Pass& pass, const Layer& layer, bool again) const;
  void backward(const Pass& pass, const Layer& layer) const;
  void copy(const Pass& pass, kernels::Array from, kernels::Array to, bool accumulate) const;

  const Shared shared_;
  const std::int64_t own_size_;
  kernels::Array input_;
  kernels::Array input_gradient_;
  kernels::Array output_;
  // The stream after the last norm so far, which is null before the first, and what adds to it.
  kernels::Array stream_;
  kernels::Array addend_;
  std::vector<Layer> layers_;
  Normalizer final_norm_;
};

}  // namespace backstay::train
