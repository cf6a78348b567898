#pragma once

#include "runtime/train/model/pass.h"
#include "runtime/train/model/wiring.h"

namespace backstay::train {

// out = in x weight^T + bias, for any number of rows.
class Linear {
 public:
  // Only a layer's own maps may be in FP8: not routers, and not the head.
  enum class Use { layer, other };

  Linear(const Wiring& wiring, const ParameterMap::Affine& at, std::int64_t inputs,
         std::int64_t outputs, Use use = Use::layer);

  void forward(const Pass& pass, kernels::Array in, kernels::Array out, std::int64_t rows) const;
  // The bias's gradient is always added to.
  void backward(const Pass& pass, kernels::Array in, kernels::Array out_gradient,
                kernels::Array in_gradient, std::int64_t rows, bool accumulate) const;

 private:
  kernels::Array weight_;
  kernels::Array bias_;
  kernels::Array weight_gradient_;
  kernels::Array bias_gradient_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  bool fp8_;
};

}  // namespace backstay::train
