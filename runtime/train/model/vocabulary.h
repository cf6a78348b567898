#pragma once

#include "runtime/train/model/linear.h"
#include "runtime/train/model/residual.h"

// The model's two ends. Each tensor-parallel rank has a part of the vocabulary.
namespace backstay::train {

class Embedding {
 public:
  // `residual` must outlive this.
  Embedding(Wiring& wiring, const Residual& residual, const ParameterMap& map,
            kernels::Stream& stream);

  // Into the stream's branch, and from the stream's gradient.
  void forward(const Pass& pass) const;
  void backward(const Pass& pass) const;

 private:
  kernels::Gather words_in(const Pass& pass) const;

  const Residual& residual_;
  const std::int64_t own_offset_;
  kernels::Gather words_;
  kernels::Gather positions_;
  kernels::Array words_gradient_;
  kernels::Array positions_gradient_;
};

// Logits and the loss. It keeps nothing between calls, so all micro-batches share one.
class Head {
 public:
  Head(Wiring& wiring, const ParameterMap& map);

  // Adds to the pass's loss and, in training, writes the rank's terms of the gradient of `in`.
  void run(const Pass& pass, kernels::Array in, kernels::Array in_gradient) const;

 private:
  const Linear logits_;
  const std::int64_t part_;
  kernels::CrossEntropy loss_;
  kernels::Array parts_;
};

}  // namespace backstay::train
