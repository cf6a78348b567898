#include "runtime/train/model/linear.h"

namespace backstay::train {

using kernels::Array;
using kernels::Fp8;

Linear::Linear(const Wiring& wiring, const ParameterMap::Affine& at, std::int64_t inputs,
               std::int64_t outputs, Use use)
    : weight_(wiring.weights(at.weight)),
      bias_(wiring.weights(at.bias)),
      weight_gradient_(wiring.gradients(at.weight)),
      bias_gradient_(wiring.gradients(at.bias)),
      inputs_(inputs),
      outputs_(outputs),
      fp8_(wiring.options.fp8 && use == Use::layer) {}

void Linear::forward(const Pass& pass, Array in, Array out, std::int64_t rows) const {
  if (rows > 0) {
    pass.run(kernels::Matmul{.left = in,
                             .right = weight_,
                             .out = out,
                             .rows = rows,
                             .columns = outputs_,
                             .depth = inputs_,
                             .right_transposed = true,
                             .bias = bias_,
                             .fp8 = fp8_ ? Fp8::tiles : Fp8::off});
  }
}

void Linear::backward(const Pass& pass, Array in, Array out_gradient, Array in_gradient,
                      std::int64_t rows, bool accumulate) const {
  if (rows == 0) {
    if (!accumulate) {
      pass.run(kernels::Zero{weight_gradient_, outputs_ * inputs_});
    }
    return;
  }
  if (bias_) {
    pass.run(kernels::SumRows{out_gradient, bias_gradient_, rows, outputs_});
  }
  pass.run(kernels::Matmul{.left = out_gradient,
                           .right = in,
                           .out = weight_gradient_,
                           .rows = outputs_,
                           .columns = inputs_,
                           .depth = rows,
                           .left_transposed = true,
                           .accumulate = accumulate,
                           .fp8 = fp8_ ? Fp8::runs : Fp8::off});
  pass.run(kernels::Matmul{.left = out_gradient,
                           .right = weight_,
                           .out = in_gradient,
                           .rows = rows,
                           .columns = inputs_,
                           .depth = outputs_,
                           .fp8 = fp8_ ? Fp8::tiles : Fp8::off});
}

}  // namespace backstay::train
