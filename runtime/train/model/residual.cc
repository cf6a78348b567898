#include "runtime/train/model/residual.h"

namespace backstay::train {

using kernels::Array;

Residual::Residual(Wiring& wiring)
    : wiring_(wiring),
      branch_(wiring.fresh(wiring.rows * wiring.shape.hidden)),
      gradient_(wiring.fresh(wiring.rows * wiring.shape.hidden)),
      dropped_gradient_(wiring.shape.hidden_dropout > 0
                            ? wiring.fresh(wiring.rows * wiring.shape.hidden)
                            : Array()) {}

Normalizer Residual::normalizer(const char* name, const ParameterMap::Affine& at, Array addend,
                                Array before, Array sum) const {
  const Architecture& shape = wiring_.shape;
  const std::int64_t rows = wiring_.own_rows;
  const std::int64_t size = wiring_.rows * shape.hidden;
  const Array normed = keeps_normed() ? wiring_.kept(name, size) : wiring_.scratch(name, size);
  auto* const statistics = static_cast<float*>(wiring_.fresh(2 * rows, DType::f32).data);
  return {{.branch = addend,
           .residual = before,
           .weight = wiring_.weights(at.weight),
           .bias = wiring_.weights(at.bias),
           .sum = sum,
           .out = wiring_.own(normed),
           .inverse_deviation = statistics,
           .mean = shape.normalization == Normalization::layer ? statistics + rows : nullptr,
           .rows = rows,
           .width = shape.hidden,
           .epsilon = static_cast<float>(shape.norm_epsilon),
           .weight_offset = shape.zero_centered_norm ? 1.0F : 0.0F},
          normed,
          wiring_.gradients(at.weight),
          wiring_.gradients(at.bias)};
}

void Residual::leave(const Pass& pass, const Normalizer& norm, bool again) const {
  kernels::Norm op = norm.op;
  if (again) {
    op.branch = op.sum;
    op.residual = {};
  }
  pass.run(op);
  gather_rows(pass, norm.normed);
}

void Residual::leave_backward(const Pass& pass, const Normalizer& norm) const {
  sum_terms(pass);
  pass.run(kernels::NormBackward{norm.op, own_branch(), own_gradient(), norm.weight_gradient,
                                 norm.bias_gradient});
}

void Residual::sum_terms(const Pass& pass) const {
  pass.reduce_scatter(Circle::tensor, branch_, wiring_.own_size);
}

void Residual::drop(const Pass& pass, std::int64_t layer, DropoutSite site) const {
  drop(pass, layer, site, branch_, branch_);
}

Array Residual::drop_backward(const Pass& pass, std::int64_t layer, DropoutSite site) const {
  return drop(pass, layer, site, gradient_, dropped_gradient_) ? dropped_gradient_ : gradient_;
}

void Residual::gather_rows(const Pass& pass, Array array) const {
  pass.all_gather(Circle::tensor, array, wiring_.own_size);
}

bool Residual::drop(const Pass& pass, std::int64_t layer, DropoutSite site, Array in,
                    Array out) const {
  if (!pass.training || wiring_.shape.hidden_dropout == 0) {
    return false;
  }
  pass.run(kernels::Dropout{.in = wiring_.own(in),
                            .out = wiring_.own(out),
                            .row_ids = pass.batch.row_ids + wiring_.first_own_row,
                            .rows = wiring_.own_rows,
                            .width = wiring_.shape.hidden,
                            .rate = static_cast<float>(wiring_.shape.hidden_dropout),
                            .key = dropout_key(pass.dropout_key, layer, site)});
  return true;
}

}  // namespace backstay::train
