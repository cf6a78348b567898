#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/train/model/branch.h"
#include "runtime/train/model/head_exchange.h"
#include "runtime/train/model/linear.h"
#include "runtime/train/random_keys.h"

namespace backstay::train {
namespace {

using kernels::Array;

class SelfAttention final : public Branch {
 public:
  SelfAttention(Wiring& wiring, const ParameterMap::Layer& layer, Array angles)
      : rows_(wiring.rows),
        layer_(layer.index),
        angles_(angles),
        qkv_(wiring, layer.qkv, wiring.shape.hidden,
             wiring.shape.qkv_width() / wiring.options.layout.tensor),
        out_(wiring, layer.attention_out, wiring.shape.query_width() / wiring.options.layout.tensor,
             wiring.shape.hidden) {
    const Architecture& shape = wiring.shape;
    const ParallelLayout& layout = wiring.options.layout;
    const std::int64_t queries = shape.heads / layout.tensor;
    const std::int64_t groups = shape.query_groups / layout.tensor;
    const kernels::Heads heads = {wiring.options.micro_batch, shape.sequence,
                                  queries / layout.context,
                                  HeadExchange::share_of(groups, layout.context), shape.head_size};
    const std::int64_t qkv_size = heads.batch * heads.sequence * heads.row_width();
    const std::int64_t out_size = rows_ * queries * shape.head_size;
    attention_ = {.qkv = wiring.kept("qkv", qkv_size),
                  .heads = heads,
                  .out = wiring.kept("attended", out_size),
                  .log_sum_exp = wiring.kept_floats("attention sums", rows_ * queries),
                  .dropout = {.rate = static_cast<float>(shape.attention_dropout),
                              .first_head = wiring.seat.tensor * queries +
                                            wiring.seat.context * heads.queries}};
    inner_ = {attention_.qkv, attention_.out, wiring.scratch("qkv gradient", qkv_size),
              wiring.scratch("attended gradient", out_size)};
    outer_ = inner_;
    if (layout.context > 1) {
      const Array qkv = wiring.scratch("qkv by tokens", rows_ * shape.qkv_width() / layout.tensor);
      outer_ = {qkv, wiring.kept("attended by tokens", out_size), qkv,
                wiring.scratch("attended gradient by tokens", out_size)};
      qkv_exchange_.emplace(wiring, std::vector{queries, groups, groups});
      out_exchange_.emplace(wiring, std::vector{queries});
    }
  }

  void forward(const Pass& pass, Array in, Array out) override {
    qkv_.forward(pass, in, outer_.qkv, rows_);
    if (qkv_exchange_) {
      qkv_exchange_->to_heads(pass, outer_.qkv, inner_.qkv);
    }
    if (angles_) {
      pass.run(kernels::Rope{inner_.qkv, attention_.heads, angles_});
    }
    pass.run(attention_in(pass));
    if (out_exchange_) {
      out_exchange_->to_tokens(pass, inner_.out, outer_.out);
    }
    out_.forward(pass, outer_.out, out, rows_);
  }

  void backward(const Pass& pass, Array in, Array out_gradient, Array in_gradient) override {
    out_.backward(pass, outer_.out, out_gradient, outer_.out_gradient, rows_,
                  pass.batch.accumulate);
    if (out_exchange_) {
      out_exchange_->to_heads(pass, outer_.out_gradient, inner_.out_gradient);
    }
    pass.run(
        kernels::AttentionBackward{attention_in(pass), inner_.out_gradient, inner_.qkv_gradient});
    if (angles_) {
      pass.run(kernels::Rope{inner_.qkv_gradient, attention_.heads, angles_, true});
    }
    if (qkv_exchange_) {
      qkv_exchange_->to_tokens(pass, inner_.qkv_gradient, outer_.qkv_gradient);
    }
    qkv_.backward(pass, in, outer_.qkv_gradient, in_gradient, rows_, pass.batch.accumulate);
  }

 private:
  struct Arrays {
    Array qkv;
    Array out;
    Array qkv_gradient;
    Array out_gradient;
  };

  kernels::Attention attention_in(const Pass& pass) const {
    kernels::Attention op = attention_;
    op.dropout.rate = pass.training ? op.dropout.rate : 0;
    op.dropout.key = dropout_key(pass.dropout_key, layer_, DropoutSite::probabilities);
    op.dropout.first_sample = pass.batch.first_sample;
    return op;
  }

  const std::int64_t rows_;
  const std::int64_t layer_;
  const Array angles_;
  const Linear qkv_;
  const Linear out_;
  kernels::Attention attention_;
  // As attention sees them, and as the products do. They differ only with context parallelism.
  Arrays inner_;
  Arrays outer_;
  std::optional<HeadExchange> qkv_exchange_;
  std::optional<HeadExchange> out_exchange_;
};

// Llama 3.1 slows the waves that turn less than once in its first context, and keeps those that
// turn more than four times.
double stretch(double frequency, double factor) {
  constexpr double kFirstContext = 8192;
  const double turns = kFirstContext * frequency / (2 * std::numbers::pi);
  return std::lerp(frequency / factor, frequency, std::clamp((turns - 1) / (4 - 1), 0.0, 1.0));
}

}  // namespace

std::unique_ptr<Branch> create_attention(Wiring& wiring, const ParameterMap::Layer& layer,
                                         Array angles) {
  return std::make_unique<SelfAttention>(wiring, layer, angles);
}

std::vector<float> rope_angles(const Architecture& shape) {
  const std::int64_t size = shape.head_size;
  std::vector<float> table(shape.sequence * size);
  for (std::int64_t pair = 0; pair < size / 2; ++pair) {
    const double plain = std::pow(shape.rotary_base, -2.0 * pair / size);
    const double frequency = shape.rope_scaling ? stretch(plain, shape.rope_factor) : plain;
    for (std::int64_t position = 0; position < shape.sequence; ++position) {
      table[position * size + pair] = std::cos(position * frequency);
      table[position * size + size / 2 + pair] = std::sin(position * frequency);
    }
  }
  return table;
}

}  // namespace backstay::train
