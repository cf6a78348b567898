#include "runtime/train/parameters.h"

#include <fmt/core.h>

#include <functional>
#include <numeric>

#include "base/bytes.h"

namespace backstay::train {
namespace {

// Appends adjacent parameters, and returns where the first starts.
std::int64_t append(ParameterMap& map, const std::string& prefix, std::vector<Parameter> fused) {
  const std::int64_t start = map.end;
  for (Parameter& parameter : fused) {
    parameter.name = prefix + parameter.name + ".weight";
    parameter.offset = map.end;
    parameter.count = std::accumulate(parameter.shape.begin(), parameter.shape.end(),
                                      std::int64_t{1}, std::multiplies());
    map.end += parameter.count;
    map.parameters.push_back(std::move(parameter));
  }
  map.end = round_up(map.end, ParameterMap::kAlignment);
  return start;
}

std::string layer_prefix(std::size_t layer) {
  return fmt::format("model.layers.{}.", layer);
}

}  // namespace

ParameterMap::ParameterMap(const Architecture& architecture) : layers(architecture.layers) {
  const std::int64_t hidden = architecture.hidden;
  const std::int64_t ffn = architecture.ffn;
  embedding = append(*this, "model.", {{"embed_tokens", {architecture.vocabulary, hidden}}});
  for (std::size_t index = 0; index < layers.size(); ++index) {
    const std::string attention = layer_prefix(index) + "self_attn.";
    const std::string mlp = layer_prefix(index) + "mlp.";
    Layer& layer = layers[index];
    layer.qkv = append(*this, attention,
                       {{"q_proj", {hidden, hidden}},
                        {"k_proj", {architecture.key_width(), hidden}},
                        {"v_proj", {architecture.key_width(), hidden}}});
    layer.attention_out = append(*this, attention, {{"o_proj", {hidden, hidden}}});
    layer.gate_up = append(*this, mlp, {{"gate_proj", {ffn, hidden}}, {"up_proj", {ffn, hidden}}});
    layer.down = append(*this, mlp, {{"down_proj", {hidden, ffn}}});
  }
  head = append(*this, "", {{"lm_head", {architecture.vocabulary, hidden}}});
  matrices_end = end;

  for (std::size_t index = 0; index < layers.size(); ++index) {
    const std::string prefix = layer_prefix(index);
    layers[index].attention_norm = append(*this, prefix, {{"input_layernorm", {hidden}}});
    layers[index].ffn_norm = append(*this, prefix, {{"post_attention_layernorm", {hidden}}});
  }
  final_norm = append(*this, "model.", {{"norm", {hidden}}});
}

std::int64_t ParameterMap::count() const {
  std::int64_t total = 0;
  for (const Parameter& parameter : parameters) {
    total += parameter.count;
  }
  return total;
}

}  // namespace backstay::train
