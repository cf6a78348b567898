#include "runtime/train/model/feed_forward.h"

#include "runtime/train/model/branch.h"

namespace backstay::train {

using kernels::Array;
using kernels::Window;

namespace {

class FeedForward final : public Branch {
 public:
  FeedForward(Wiring& wiring, const ParameterMap::Layer& layer)
      : network_(wiring, layer, wiring.shape.ffn),
        rows_{0, wiring.rows},
        wide_(wiring.kept("wide", wiring.rows * network_.wide_size())),
        active_(wiring.kept("active", wiring.rows * network_.active_size())),
        active_gradient_(wiring.scratch("active gradient", wiring.rows * network_.active_size())) {}

  void forward(const Pass& pass, Array in, Array out) override {
    network_.forward(pass, {&rows_, 1}, {in, wide_, active_}, out);
  }

  void backward(const Pass& pass, Array in, Array out_gradient, Array in_gradient) override {
    network_.backward(pass, {&rows_, 1}, {in, wide_, active_}, out_gradient, active_gradient_,
                      in_gradient);
  }

 private:
  const Networks network_;
  const Window rows_;
  const Array wide_;
  const Array active_;
  const Array active_gradient_;
};

}  // namespace

Networks::Networks(const Wiring& wiring, const ParameterMap::Layer& layer, std::int64_t width)
    : hidden_(wiring.shape.hidden),
      activate_{.width = width / wiring.options.layout.tensor,
                .curve = wiring.shape.activation == Activation::swiglu ? kernels::Curve::silu
                                                                       : kernels::Curve::gelu,
                .gated = wiring.shape.gated()} {
  for (const ParameterMap::Network& network : layer.networks) {
    ins_.emplace_back(wiring, network.in, hidden_, wide_size());
    outs_.emplace_back(wiring, network.out, active_size(), hidden_);
  }
}

kernels::Activate Networks::activation(const Arrays& arrays, Window run) const {
  kernels::Activate op = activate_;
  op.in = arrays.wide + run.begin * wide_size();
  op.out = arrays.active + run.begin * active_size();
  op.rows = run.size();
  return op;
}

void Networks::forward(const Pass& pass, std::span<const Window> runs, const Arrays& arrays,
                       Array out) const {
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const kernels::Activate op = activation(arrays, runs[index]);
    const std::int64_t start = runs[index].begin * hidden_;
    ins_[index].forward(pass, arrays.in + start, op.in, op.rows);
    if (op.rows > 0) {
      pass.run(op);
    }
    outs_[index].forward(pass, op.out, out + start, op.rows);
  }
}

void Networks::backward(const Pass& pass, std::span<const Window> runs, const Arrays& arrays,
                        Array out_gradient, Array active_gradient, Array in_gradient) const {
  const bool accumulate = pass.batch.accumulate;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const kernels::Activate op = activation(arrays, runs[index]);
    const std::int64_t start = runs[index].begin * hidden_;
    outs_[index].backward(pass, op.out, out_gradient + start, active_gradient, op.rows, accumulate);
    if (op.rows > 0) {
      pass.run(kernels::ActivateBackward{op, active_gradient});
    }
    ins_[index].backward(pass, arrays.in + start, op.in, in_gradient + start, op.rows, accumulate);
  }
}

std::unique_ptr<Branch> create_feed_forward(Wiring& wiring, const ParameterMap::Layer& layer) {
  return std::make_unique<FeedForward>(wiring, layer);
}

}  // namespace backstay::train
