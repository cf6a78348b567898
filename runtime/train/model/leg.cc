#include "runtime/train/model/leg.h"

#include <ranges>

namespace backstay::train {

using kernels::Array;

Leg::Leg(Wiring& wiring, const Shared& shared, const std::vector<ParameterMap::Layer>& layers)
    : shared_(shared), own_size_(wiring.own_size), addend_(shared.residual.own_branch()) {
  if (shared.embedding == nullptr) {
    addend_ = input_ = wiring.fresh(own_size_);
    input_gradient_ = wiring.fresh(own_size_);
  }
  for (const ParameterMap::Layer& at : layers) {
    wiring.recomputed = wiring.options.recomputes(std::ssize(layers_));
    Layer& layer = layers_.emplace_back(Layer{at.index, at.bucket, wiring.recomputed});
    layer.blocks[0] = {add_norm("attention input", at.attention_norm, wiring.fresh(own_size_)),
                       create_attention(wiring, at, shared.angles), DropoutSite::attention};
    layer.blocks[1] = {
        add_norm("network input", at.ffn_norm, wiring.kept("stream", own_size_)),
        at.router.weight ? create_experts(wiring, at) : create_feed_forward(wiring, at),
        DropoutSite::network};
  }
  wiring.recomputed = false;
  if (shared.head == nullptr) {
    output_ = wiring.fresh(own_size_);
  } else {
    final_norm_ = add_norm("head input", shared.map.final_norm, wiring.fresh(own_size_));
  }
}

Normalizer Leg::add_norm(const char* name, const ParameterMap::Affine& at, Array sum) {
  const Array addend = std::exchange(addend_, shared_.residual.own_branch());
  return shared_.residual.normalizer(name, at, addend, std::exchange(stream_, sum), sum);
}

void Leg::forward(const Pass& pass) {
  if (shared_.embedding != nullptr) {
    shared_.embedding->forward(pass);
  }
  for (const Layer& layer : layers_) {
    if (!pass.batch.accumulate) {
      pass.needs_weights(layer.bucket);
    }
    forward(pass, layer, false);
  }
  if (shared_.head == nullptr) {
    copy(pass, addend_, output_, false);
    if (stream_) {
      copy(pass, stream_, output_, true);
    }
    return;
  }
  shared_.residual.leave(pass, final_norm_);
  if (!pass.batch.accumulate) {
    pass.needs_weights(shared_.map.head_bucket);
  }
  // In training the head waits for the backward pass, so that no logits need be kept.
  if (!pass.training) {
    shared_.head->run(pass, final_norm_.normed, {});
  }
}

void Leg::backward(const Pass& pass) {
  const Residual& residual = shared_.residual;
  const auto finish = [&](std::size_t bucket) {
    if (pass.batch.is_last) {
      pass.made_gradients(bucket);
    }
  };
  if (shared_.head == nullptr) {
    copy(pass, output_, residual.own_gradient(), false);
  } else {
    if (!residual.keeps_normed()) {
      residual.leave(pass, final_norm_, true);
    }
    shared_.head->run(pass, final_norm_.normed, residual.branch());
    finish(shared_.map.head_bucket);
    pass.run(kernels::Zero{residual.own_gradient(), own_size_});
    residual.leave_backward(pass, final_norm_);
  }
  for (const Layer& layer : std::views::reverse(layers_)) {
    if (layer.recomputed) {
      forward(pass, layer, true);
    }
    backward(pass, layer);
    finish(layer.bucket);
  }
  if (shared_.embedding == nullptr) {
    copy(pass, residual.own_gradient(), input_gradient_, false);
  } else {
    shared_.embedding->backward(pass);
  }
}

void Leg::forward(const Pass& pass, const Layer& layer, bool again) const {
  const Residual& residual = shared_.residual;
  for (const Block& block : layer.blocks) {
    residual.leave(pass, block.norm, std::exchange(again, false));
    block.branch->forward(pass, block.norm.normed, residual.branch());
    residual.sum_terms(pass);
    residual.drop(pass, layer.index, block.site);
  }
}

void Leg::backward(const Pass& pass, const Layer& layer) const {
  const Residual& residual = shared_.residual;
  for (const Block& block : std::views::reverse(layer.blocks)) {
    if (!residual.keeps_normed() && !layer.recomputed) {
      residual.leave(pass, block.norm, true);
    }
    const Array gradient = residual.drop_backward(pass, layer.index, block.site);
    residual.gather_rows(pass, gradient);
    block.branch->backward(pass, block.norm.normed, gradient, residual.branch());
    residual.leave_backward(pass, block.norm);
  }
}

void Leg::copy(const Pass& pass, Array from, Array to, bool accumulate) const {
  pass.run(kernels::Copy{.from = {from}, .to = {to}, .width = own_size_, .accumulate = accumulate});
}

}  // namespace backstay::train
