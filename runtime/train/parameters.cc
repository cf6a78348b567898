#include "runtime/train/parameters.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/bytes.h"

namespace backstay::train {
namespace {

using Affine = ParameterMap::Affine;

// Walks the rank's part of the model twice: for its matrices, and then for its vectors.
class Surveyor {
 public:
  Surveyor(ParameterMap& map, const TrainOptions& options, const Seat& seat)
      : map_(map), options_(options), shape_(options.architecture), seat_(seat) {
    map.buckets.emplace_back();
    map.legs.resize(options.layout.legs);
    for (std::int64_t leg = 0; leg < options.layout.legs; ++leg) {
      for (const std::int64_t index : options.layout.layers_of(shape_.layers, seat.stage, leg)) {
        map.legs[leg].push_back({.index = index, .bucket = map.buckets.size()});
        map.buckets.emplace_back();
      }
    }
    map.head_bucket = map.buckets.size();
    map.buckets.emplace_back();
    open_pools();
    walk(2);
    for (Pool& pool : map.pools) {
      pool.matrices_end = pool.end;
    }
    walk(1);
  }

 private:
  struct Output {
    const char* name = nullptr;
    std::int64_t size = 0;
  };

  bool is_first() const { return seat_.stage == 0; }
  bool is_last() const { return seat_.stage == options_.layout.pipeline - 1; }

  // One for each distinct circle of holders, though it may stay empty.
  void open_pools() {
    for (int kind = 0; kind < kKindsOfHolders; ++kind) {
      const Circle holders = options_.layout.canonical(static_cast<Circle>(kind));
      if (static_cast<int>(holders) == kind) {
        pool_of_[kind] = map_.pools.size();
        map_.pools.push_back({holders});
      }
      pool_of_[kind] = pool_of_[static_cast<int>(holders)];
    }
  }

  void walk(std::size_t axes) {
    axes_ = axes;
    bucket_ = 0;
    if (is_first() || (is_last() && shape_.tied)) {
      add_vocabulary(map_.embedding, "model.embed_tokens");
    }
    if (is_first() && shape_.positions == Positions::learned) {
      add_whole(map_.positions, Circle::whole, "model.embed_positions", shape_.max_positions);
    }
    if (shape_.experts > 0 && shape_.static_gate) {
      add_whole(map_.static_gate, Circle::gate, "model.router", shape_.experts);
    }
    for (std::vector<ParameterMap::Layer>& leg : map_.legs) {
      for (ParameterMap::Layer& layer : leg) {
        bucket_ = layer.bucket;
        add_layer(layer);
      }
    }
    bucket_ = map_.head_bucket;
    if (is_last()) {
      add_norm(map_.final_norm, "model.norm");
      map_.head = shape_.tied ? map_.embedding : map_.head;
    }
    if (is_last() && !shape_.tied) {
      add_vocabulary(map_.head, "lm_head");
    }
  }

  void add_layer(ParameterMap::Layer& layer) {
    const std::string prefix = fmt::format("model.layers.{}.", layer.index);
    add_norm(layer.attention_norm, prefix + "input_layernorm");
    add_by_outputs(layer.qkv, Circle::sliced, prefix + "self_attn.",
                   {{"q_proj", shape_.query_width()},
                    {"k_proj", shape_.key_width()},
                    {"v_proj", shape_.key_width()}});
    add_by_inputs(layer.attention_out, Circle::sliced, prefix + "self_attn.o_proj",
                  shape_.query_width());
    add_norm(layer.ffn_norm, prefix + "post_attention_layernorm");
    if (!shape_.has_experts(layer.index)) {
      layer.networks.resize(1);
      add_network(layer.networks[0], Circle::sliced, prefix + "mlp.", shape_.ffn);
      return;
    }
    if (shape_.static_gate) {
      layer.router = map_.static_gate;
    } else {
      add_whole(layer.router, Circle::whole, prefix + "mlp.router", shape_.experts);
    }
    layer.networks.resize(shape_.experts / options_.layout.expert);
    std::int64_t expert = seat_.expert * std::ssize(layer.networks);
    for (ParameterMap::Network& network : layer.networks) {
      add_network(network, Circle::expert, fmt::format("{}mlp.experts.{}.", prefix, expert++),
                  shape_.expert_ffn);
    }
  }

  void add_network(ParameterMap::Network& network, Circle holders, const std::string& prefix,
                   std::int64_t width) {
    std::vector<Output> outputs = {{"gate_proj", width}, {"up_proj", width}};
    outputs.erase(outputs.begin(), outputs.begin() + (shape_.gated() ? 0 : 1));
    add_by_outputs(network.in, holders, prefix, outputs);
    add_by_inputs(network.out, holders, prefix + "down_proj", width);
  }

  void add_norm(Affine& norm, const std::string& name) {
    Parameter weight = whole(name + ".weight", {shape_.hidden});
    weight.mean = shape_.zero_centered_norm ? 0 : 1;
    append(norm.weight, Circle::whole, {weight});
    map_.last_norm = norm.weight.value_or(map_.last_norm);
    if (shape_.normalization == Normalization::layer) {
      append(norm.bias, Circle::whole, {whole(name + ".bias", {shape_.hidden})});
    }
  }

  void add_whole(Affine& table, Circle holders, const std::string& name, std::int64_t rows) {
    append(table.weight, holders, {whole(name + ".weight", {rows, shape_.hidden})});
  }

  void add_vocabulary(Affine& table, const std::string& name) {
    const std::int64_t share = options_.vocabulary_share();
    append(table.weight, shape_.tied ? Circle::tied : Circle::sliced,
           {cut(whole(name + ".weight", {shape_.vocabulary, shape_.hidden}), 0, share)},
           share * shape_.hidden);
  }

  // Linear maps of one input, of each of which the rank has some outputs.
  void add_by_outputs(Affine& linear, Circle holders, const std::string& prefix,
                      const std::vector<Output>& outputs) {
    std::vector<Parameter> weights;
    std::vector<Parameter> biases;
    for (const auto& [name, size] : outputs) {
      const std::int64_t share = size / options_.layout.tensor;
      weights.push_back(cut(whole(prefix + name + ".weight", {size, shape_.hidden}), 0, share));
      biases.push_back(cut(whole(prefix + name + ".bias", {size}), 0, share));
    }
    append(linear.weight, holders, std::move(weights));
    if (shape_.bias) {
      append(linear.bias, holders, std::move(biases));
    }
  }

  // A linear map into the residual stream, of which the rank has some inputs.
  void add_by_inputs(Affine& linear, Circle holders, const std::string& name, std::int64_t inputs) {
    Parameter weight = whole(name + ".weight", {shape_.hidden, inputs});
    weight.deviation /= options_.scaled_init ? std::sqrt(2.0F * shape_.layers) : 1;
    append(linear.weight, holders, {cut(weight, 1, inputs / options_.layout.tensor)});
    if (shape_.bias && seat_.tensor == 0) {
      append(linear.bias, holders, {whole(name + ".bias", {shape_.hidden})});
    }
  }

  Parameter whole(std::string name, const ckpt::Shape& shape) const {
    return {.name = std::move(name),
            .shape = shape,
            .box_start = ckpt::Shape(shape.size()),
            .box_shape = shape,
            .deviation = shape.size() > 1 ? static_cast<float>(options_.init_std) : 0};
  }

  Parameter cut(Parameter parameter, std::size_t axis, std::int64_t share) const {
    const kernels::Window own =
        kernels::Window{0, parameter.shape[axis]}.in_shard(seat_.tensor, share);
    parameter.box_start[axis] = std::min(own.begin, parameter.shape[axis]);
    parameter.box_shape[axis] = own.size();
    return parameter;
  }

  // Lays adjacent parameters in at least `room` elements, if this is their walk.
  void append(std::optional<Extent>& extent, Circle holders, std::vector<Parameter> fused,
              std::int64_t room = 0) {
    if (fused.front().shape.size() != axes_) {
      return;
    }
    const std::size_t index = pool_of_[static_cast<int>(holders)];
    Pool& pool = map_.pools[index];
    const std::int64_t start = pool.end;
    for (Parameter& parameter : fused) {
      parameter.offset = pool.end;
      parameter.count = ckpt::element_count(parameter.box_shape);
      pool.end += parameter.count;
      pool.parameters.push_back(std::move(parameter));
    }
    pool.end = round_up(std::max(pool.end, start + room), Pool::kAlignment);
    extent = {index, {start, pool.end}};
    std::vector<Extent>& bucket = map_.buckets[axes_ == 1 ? 0 : bucket_];
    const auto before = std::ranges::find_if(bucket, [&](const Extent& other) {
      return other.pool == index && other.window.end == start;
    });
    if (before == bucket.end()) {
      bucket.insert(std::ranges::upper_bound(bucket, index, {}, &Extent::pool), *extent);
    } else {
      before->window.end = pool.end;
    }
  }

  ParameterMap& map_;
  const TrainOptions& options_;
  const Architecture& shape_;
  const Seat& seat_;
  std::array<std::size_t, kKindsOfHolders> pool_of_ = {};
  std::size_t axes_ = 0;
  std::size_t bucket_ = 0;
};

}  // namespace

ParameterMap::ParameterMap(const TrainOptions& options, const Seat& seat) {
  const Surveyor surveyor(*this, options, seat);
}

std::vector<ckpt::LogicalTensor> tensors_of(const Architecture& shape) {
  ParameterMap map({.architecture = shape}, {});
  std::vector<ckpt::LogicalTensor> tensors;
  for (Parameter& parameter : map.pools.front().parameters) {
    tensors.push_back({std::move(parameter.name), DType::f32, std::move(parameter.shape)});
  }
  return tensors;
}

}  // namespace backstay::train
