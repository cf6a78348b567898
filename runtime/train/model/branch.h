#pragma once

#include <memory>

#include "runtime/train/model/pass.h"
#include "runtime/train/model/wiring.h"

namespace backstay::train {

// What a block computes from the normalised stream. Every array is [rows, hidden]. The results are
// this rank's terms of a sum over the tensor-parallel ranks.
class Branch {
 public:
  virtual ~Branch() = default;

  virtual void forward(const Pass& pass, kernels::Array in, kernels::Array out) = 0;
  // `in` is as it was in the forward pass.
  virtual void backward(const Pass& pass, kernels::Array in, kernels::Array out_gradient,
                        kernels::Array in_gradient) = 0;
};

// `angles` is rope_angles() on the device, or null for learned positions.
std::unique_ptr<Branch> create_attention(Wiring& wiring, const ParameterMap::Layer& layer,
                                         kernels::Array angles);
std::unique_ptr<Branch> create_feed_forward(Wiring& wiring, const ParameterMap::Layer& layer);
std::unique_ptr<Branch> create_experts(Wiring& wiring, const ParameterMap::Layer& layer);

// The table that kernels::Rope takes.
std::vector<float> rope_angles(const Architecture& shape);

}  // namespace backstay::train
