#include "runtime/train/model/vocabulary.h"

#include <cmath>

namespace backstay::train {

using kernels::Array;

Embedding::Embedding(Wiring& wiring, const Residual& residual, const ParameterMap& map,
                     kernels::Stream& stream)
    : residual_(residual),
      own_offset_(wiring.first_own_row * wiring.shape.hidden),
      words_gradient_(wiring.gradients(map.embedding.weight)),
      positions_gradient_(wiring.gradients(map.positions.weight)) {
  const Architecture& shape = wiring.shape;
  words_ = {.table = wiring.weights(map.embedding.weight),
            .out = residual.branch(),
            .rows = wiring.rows,
            .width = shape.hidden,
            .scale = shape.scale_embeddings ? std::sqrt(static_cast<float>(shape.hidden)) : 1};
  if (!map.positions.weight) {
    return;
  }
  const std::int64_t length = shape.sequence / wiring.options.layout.context;
  std::vector<std::int32_t> places(wiring.own_rows);
  for (std::int64_t row = 0; row < wiring.own_rows; ++row) {
    places[row] = wiring.seat.context * length + (wiring.first_own_row + row) % length;
  }
  void* const indices = wiring.fresh(wiring.own_rows, DType::i32).data;
  stream.upload(std::as_bytes(std::span(places)), indices);
  stream.synchronize();
  positions_ = {.indices = static_cast<const std::int32_t*>(indices),
                .table = wiring.weights(map.positions.weight),
                .out = residual.own_branch(),
                .rows = wiring.own_rows,
                .width = shape.hidden,
                .accumulate = true};
}

kernels::Gather Embedding::words_in(const Pass& pass) const {
  kernels::Gather op = words_;
  op.indices = pass.batch.tokens;
  return op;
}

void Embedding::forward(const Pass& pass) const {
  pass.run(words_in(pass));
  residual_.sum_terms(pass);
  if (positions_.table) {
    pass.run(positions_);
  }
  residual_.drop(pass, 0, DropoutSite::embedding);
}

void Embedding::backward(const Pass& pass) const {
  const Array gradient = residual_.drop_backward(pass, 0, DropoutSite::embedding);
  if (positions_.table) {
    pass.run(kernels::GatherBackward{positions_, gradient + own_offset_, positions_gradient_});
  }
  residual_.gather_rows(pass, gradient);
  pass.run(kernels::GatherBackward{words_in(pass), gradient, words_gradient_});
}

Head::Head(Wiring& wiring, const ParameterMap& map)
    : logits_(wiring, map.head, wiring.shape.hidden, wiring.options.vocabulary_share(),
              Linear::Use::other),
      part_(wiring.seat.tensor) {
  const std::int64_t share = wiring.options.vocabulary_share();
  loss_ = {.logits = wiring.fresh(wiring.rows * share),
           .losses = static_cast<float*>(wiring.fresh(wiring.rows, DType::f32).data),
           .rows = wiring.rows,
           .width = share,
           .used = kernels::Window{0, wiring.shape.vocabulary}.in_shard(part_, share).size()};
  if (const std::int64_t parts = wiring.options.layout.tensor; parts > 1) {
    parts_ = wiring.fresh(parts * wiring.rows, DType::f32);
    loss_.parts = static_cast<const float*>(parts_.data);
    loss_.part_count = parts;
  }
}

void Head::run(const Pass& pass, Array in, Array in_gradient) const {
  kernels::CrossEntropy loss = loss_;
  loss.targets = pass.batch.targets;
  loss.scale = pass.weight;
  logits_.forward(pass, in, loss.logits, loss.rows);
  if (parts_) {
    pass.run(kernels::LogSumExp{loss.logits, static_cast<float*>((parts_ + part_ * loss.rows).data),
                                loss.rows, loss.width, loss.used});
    pass.all_gather(Circle::tensor, parts_, loss.rows);
  }
  pass.run(loss);
  pass.run(kernels::Sum{.values = {loss.losses}, .count = loss.rows, .total = pass.loss});
  if (pass.training) {
    logits_.backward(pass, in, loss.logits, in_gradient, loss.rows, pass.batch.accumulate);
  }
}

}  // namespace backstay::train
