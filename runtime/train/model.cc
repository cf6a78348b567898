#include "runtime/train/model.h"

#include <algorithm>
#include <cmath>

namespace backstay::train {

using kernels::Array;

// Wires operators to their weights and to fresh activations, in the order of the forward pass.
class Model::Builder {
 public:
  const Architecture& shape;
  std::int64_t samples;
  Arena& arena;
  Array weights;
  Array gradients;
  Array angles;
  std::int64_t rows = samples * shape.sequence;
  Array branch = activation(shape.hidden);
  Array residual = {};

  Array activation(std::int64_t width) { return arena.array(weights.type, rows * width); }

  // Adds the branch to the residual stream, and normalises that.
  Norm norm(std::int64_t offset) {
    const kernels::Norm op = {.branch = branch,
                              .residual = residual,
                              .weight = weights + offset,
                              .sum = activation(shape.hidden),
                              .out = activation(shape.hidden),
                              .inverse_deviation = arena.elements<float>(rows),
                              .rows = rows,
                              .width = shape.hidden,
                              .epsilon = static_cast<float>(shape.norm_epsilon)};
    residual = op.sum;
    return {op, gradients + offset};
  }

  Linear linear(std::int64_t offset, Array in, std::int64_t inputs, Array out,
                std::int64_t outputs) const {
    return {{in, weights + offset, out, rows, outputs, inputs, false, true}, gradients + offset};
  }

  Layer layer(const ParameterMap::Layer& offsets) {
    const std::int64_t hidden = shape.hidden;
    const kernels::Heads heads = {samples, shape.sequence, shape.heads, shape.query_groups,
                                  shape.head_size()};
    const Array qkv = activation(shape.qkv_width());
    const Array gate_up = activation(2 * shape.ffn);
    Layer made;
    made.attention_norm = norm(offsets.attention_norm);
    made.qkv = linear(offsets.qkv, made.attention_norm.op.out, hidden, qkv, shape.qkv_width());
    made.rope = {qkv, heads, angles};
    made.attention = {qkv, heads, activation(hidden), arena.elements<float>(rows * shape.heads)};
    made.attention_out = linear(offsets.attention_out, made.attention.out, hidden, branch, hidden);
    made.ffn_norm = norm(offsets.ffn_norm);
    made.gate_up = linear(offsets.gate_up, made.ffn_norm.op.out, hidden, gate_up, 2 * shape.ffn);
    made.swiglu = {gate_up, activation(shape.ffn), rows, shape.ffn};
    made.down = linear(offsets.down, made.swiglu.out, shape.ffn, branch, hidden);
    return made;
  }
};

Model::Model(const Architecture& shape, const ParameterMap& map, std::int64_t samples, Arena& arena,
             Array weights, Array gradients, Array angles) {
  Builder build = {shape, samples, arena, weights, gradients, angles};
  branch_ = build.branch;
  embed_ = {nullptr, weights + map.embedding, branch_, build.rows, shape.hidden};
  for (const ParameterMap::Layer& offsets : map.layers) {
    layers_.push_back(build.layer(offsets));
  }
  final_norm_ = build.norm(map.final_norm);
  const Array logits = build.activation(shape.vocabulary);
  head_ = build.linear(map.head, final_norm_.op.out, shape.hidden, logits, shape.vocabulary);
  loss_ = {logits,     nullptr,          arena.elements<float>(build.rows),
           build.rows, shape.vocabulary, shape.vocabulary};

  clear_embedding_ = {gradients + map.embedding, shape.vocabulary * shape.hidden};
  clear_vectors_ = {gradients + map.matrices_end, map.end - map.matrices_end};
  stream_gradient_ = build.activation(shape.hidden);
  wide_gradient_ = build.activation(std::max(shape.qkv_width(), shape.ffn));
}

std::vector<kernels::Window> Model::buckets(const ParameterMap& map) {
  std::vector<kernels::Window> buckets = {{map.matrices_end, map.end}, {map.embedding}};
  const auto start_at = [&](std::int64_t offset) {
    buckets.back().end = offset;
    buckets.push_back({offset, map.matrices_end});
  };
  for (const ParameterMap::Layer& layer : map.layers) {
    start_at(layer.qkv);
  }
  start_at(map.head);
  return buckets;
}

void Model::differentiate(const MicroBatch& batch, const Pass& pass) const {
  const Launch& launch = pass.launch;
  kernels::Gather embed = embed_;
  embed.indices = batch.tokens;
  kernels::CrossEntropy loss = loss_;
  loss.targets = batch.targets;
  loss.scale = batch.weight;

  std::size_t bucket = 0;
  pass.needs_weights(bucket++);
  pass.needs_weights(bucket++);
  launch(embed);
  for (const Layer& layer : layers_) {
    pass.needs_weights(bucket++);
    forward(layer, launch);
  }
  launch(final_norm_.op);
  pass.needs_weights(bucket++);
  launch(head_.product);
  launch(loss);
  launch(kernels::Sum{.values = {loss.losses}, .count = loss.rows, .total = batch.loss});

  if (!batch.accumulate) {
    launch(clear_embedding_);
    launch(clear_vectors_);
  }
  launch(kernels::Zero{stream_gradient_, embed.rows * embed.width});
  head_.backward(loss.logits, branch_, batch.accumulate, launch);
  pass.made_gradients(--bucket);
  backward(final_norm_, launch);
  for (auto layer = layers_.rbegin(); layer != layers_.rend(); ++layer) {
    backward(*layer, batch.accumulate, launch);
    pass.made_gradients(--bucket);
  }
  launch(kernels::GatherBackward{embed, stream_gradient_, clear_embedding_.out});
  pass.made_gradients(--bucket);
  pass.made_gradients(--bucket);
}

void Model::forward(const Layer& layer, const Launch& launch) {
  launch(layer.attention_norm.op);
  launch(layer.qkv.product);
  launch(layer.rope);
  launch(layer.attention);
  launch(layer.attention_out.product);

  launch(layer.ffn_norm.op);
  launch(layer.gate_up.product);
  launch(layer.swiglu);
  launch(layer.down.product);
}

void Model::backward(const Layer& layer, bool accumulate, const Launch& launch) const {
  layer.down.backward(stream_gradient_, wide_gradient_, accumulate, launch);
  launch(kernels::ActivateBackward{layer.swiglu, wide_gradient_});
  layer.gate_up.backward(layer.swiglu.in, branch_, accumulate, launch);
  backward(layer.ffn_norm, launch);

  layer.attention_out.backward(stream_gradient_, branch_, accumulate, launch);
  launch(kernels::AttentionBackward{layer.attention, branch_, wide_gradient_});
  launch(kernels::Rope{wide_gradient_, layer.rope.heads, layer.rope.angles, true});
  layer.qkv.backward(wide_gradient_, branch_, accumulate, launch);
  backward(layer.attention_norm, launch);
}

void Model::backward(const Norm& norm, const Launch& launch) const {
  launch(kernels::NormBackward{norm.op, branch_, stream_gradient_, norm.gradient});
}

void Model::Linear::backward(Array out_gradient, Array in_gradient, bool accumulate,
                             const Launch& launch) const {
  launch(kernels::Matmul{.left = out_gradient,
                         .right = product.left,
                         .out = gradient,
                         .rows = product.columns,
                         .columns = product.depth,
                         .depth = product.rows,
                         .left_transposed = true,
                         .accumulate = accumulate});
  launch(kernels::Matmul{.left = out_gradient,
                         .right = product.right,
                         .out = in_gradient,
                         .rows = product.rows,
                         .columns = product.depth,
                         .depth = product.columns});
}

std::vector<float> rope_angles(const Architecture& shape) {
  const std::int64_t size = shape.head_size();
  std::vector<float> table(shape.sequence * size);
  for (std::int64_t pair = 0; pair < size / 2; ++pair) {
    const double frequency = std::pow(shape.rotary_base, -2.0 * pair / size);
    for (std::int64_t position = 0; position < shape.sequence; ++position) {
      table[position * size + pair] = std::cos(position * frequency);
      table[position * size + size / 2 + pair] = std::sin(position * frequency);
    }
  }
  return table;
}

}  // namespace backstay::train
