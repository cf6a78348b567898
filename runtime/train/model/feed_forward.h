#pragma once

#include <span>
#include <vector>

#include "runtime/train/model/linear.h"

namespace backstay::train {

// A layer's feed-forward networks, of which each takes its own run of rows.
class Networks {
 public:
  struct Arrays {
    kernels::Array in;
    // Before and after the activation function.
    kernels::Array wide;
    kernels::Array active;
  };

  // `width` is that of a whole network.
  Networks(const Wiring& wiring, const ParameterMap::Layer& layer, std::int64_t width);

  // Of a row.
  std::int64_t wide_size() const { return (activate_.gated ? 2 : 1) * activate_.width; }
  std::int64_t active_size() const { return activate_.width; }

  // There is one run for each network, and they follow each other from row 0.
  void forward(const Pass& pass, std::span<const kernels::Window> runs, const Arrays& arrays,
               kernels::Array out) const;
  void backward(const Pass& pass, std::span<const kernels::Window> runs, const Arrays& arrays,
                kernels::Array out_gradient, kernels::Array active_gradient,
                kernels::Array in_gradient) const;

 private:
  kernels::Activate activation(const Arrays& arrays, kernels::Window run) const;

  std::int64_t hidden_;
  kernels::Activate activate_;
  std::vector<Linear> ins_;
  std::vector<Linear> outs_;
};

}  // namespace backstay::train
