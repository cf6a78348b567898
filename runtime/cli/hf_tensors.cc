#include "runtime/cli/hf_tensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "runtime/train/parameters.h"

namespace backstay::cli {
namespace {

using ckpt::LogicalTensor;
using Run = std::function<void(std::int64_t first, std::span<float> into)>;

constexpr std::int64_t kBandElements = 1 << 20;
constexpr const char* kStaticRouter = "model.router.weight";

// Parts of our names, and what each becomes in theirs.
using Renames = std::initializer_list<std::pair<std::string_view, std::string_view>>;

std::string renamed(std::string name, Renames renames) {
  for (const auto& [ours, theirs] : renames) {
    if (const std::size_t at = name.find(ours); at != name.npos) {
      name.replace(at, ours.size(), theirs);
    }
  }
  return name;
}

std::string gpt2_name(const std::string& name) {
  return renamed(name, {{"model.embed_tokens", "transformer.wte"},
                        {"model.embed_positions", "transformer.wpe"},
                        {"model.norm", "transformer.ln_f"},
                        {"model.layers", "transformer.h"},
                        {"input_layernorm", "ln_1"},
                        {"post_attention_layernorm", "ln_2"},
                        {"self_attn.q_proj", "attn.c_attn"},
                        {"self_attn.k_proj", "attn.c_attn"},
                        {"self_attn.v_proj", "attn.c_attn"},
                        {"self_attn.o_proj", "attn.c_proj"},
                        {"up_proj", "c_fc"},
                        {"down_proj", "c_proj"}});
}

std::string mixtral_name(const std::string& name, bool stacked) {
  const std::size_t experts = name.find(".experts.");
  if (stacked && experts != name.npos) {
    return name.substr(0, experts) +
           (name.ends_with("down_proj.weight") ? ".experts.down_proj" : ".experts.gate_up_proj");
  }
  return renamed(name, {{".router.", ".gate."},
                        {".mlp.", stacked ? ".mlp." : ".block_sparse_moe."},
                        {"gate_proj", "w1"},
                        {"down_proj", "w2"},
                        {"up_proj", "w3"}});
}

// Query, key, value; and each expert's gate before its up.
std::pair<std::int64_t, std::size_t> place_in_fusion(const LogicalTensor& tensor) {
  constexpr std::string_view kExperts = ".experts.";
  const std::string& name = tensor.name;
  const std::size_t expert = name.find(kExperts);
  return {expert == name.npos ? 0 : std::stoll(name.substr(expert + kExperts.size())),
          std::string_view("qkvgu").find(name[name.rfind('.', name.rfind('.') - 1) + 1])};
}

void fuse(Counterpart& pair, const HfModel& model) {
  std::ranges::stable_sort(pair.ours, {}, place_in_fusion);
  ckpt::Shape& shape = pair.theirs.shape = pair.ours.front().shape;
  shape.front() = 0;
  for (const LogicalTensor& part : pair.ours) {
    shape.front() += part.shape.front();
  }
  const std::string& name = pair.theirs.name;
  pair.transposed = name.starts_with("transformer.h.") && shape.size() == 2;
  if (pair.transposed) {
    std::swap(shape[0], shape[1]);
  } else if (name.ends_with("_proj")) {
    const std::int64_t experts = model.architecture.experts;
    shape = {experts, shape[0] / experts, shape[1]};
  }
}

// Elements of the transpose of a matrix, which is read a band of rows at a time.
void read_transposed(const Run& matrix, std::int64_t rows, std::int64_t columns, std::int64_t first,
                     std::span<float> into) {
  const std::int64_t end = first + std::ssize(into);
  const std::int64_t band_rows = std::max<std::int64_t>(1, kBandElements / columns);
  std::vector<float> band;
  for (std::int64_t top = 0; top < rows; top += band_rows) {
    const std::int64_t bottom = std::min(rows, top + band_rows);
    band.resize((bottom - top) * columns);
    matrix(top * columns, band);
    for (std::int64_t column = first / rows; column * rows < end; ++column) {
      const std::int64_t last_row = std::min(bottom, end - column * rows);
      for (std::int64_t row = std::max(top, first - column * rows); row < last_row; ++row) {
        into[column * rows + row - first] = band[(row - top) * columns + column];
      }
    }
  }
}

}  // namespace

void Counterpart::read_theirs(const Elements& source, std::int64_t first,
                              std::span<float> into) const {
  const Run joined = [&](std::int64_t from, std::span<float> run) {
    for (const LogicalTensor& part : ours) {
      const std::int64_t size = ckpt::element_count(part.shape);
      const std::int64_t count = std::clamp<std::int64_t>(size - from, 0, std::ssize(run));
      if (count > 0) {
        source(part, from, run.first(count));
      }
      run = run.subspan(count);
      from = std::max<std::int64_t>(0, from - size);
    }
  };
  transposed ? read_transposed(joined, theirs.shape[1], theirs.shape[0], first, into)
             : joined(first, into);
}

void Counterpart::read_ours(const Elements& source, const LogicalTensor& part, std::int64_t first,
                            std::span<float> into) const {
  for (auto before = ours.begin(); before->name != part.name; ++before) {
    first += ckpt::element_count(before->shape);
  }
  const Run stored = std::bind_front(source, theirs);
  transposed ? read_transposed(stored, theirs.shape[0], theirs.shape[1], first, into)
             : stored(first, into);
}

std::vector<Counterpart> counterparts_of(const HfModel& model, bool stacked_experts) {
  std::map<std::string, Counterpart> by_name;
  const auto add = [&](const LogicalTensor& tensor, std::string name) {
    if (model.family == Family::gpt2) {
      name = gpt2_name(name);
    } else if (model.family == Family::mixtral) {
      name = mixtral_name(name, stacked_experts);
    }
    by_name[name].theirs.name = name;
    by_name[name].ours.push_back(tensor);
  };
  for (const LogicalTensor& tensor : train::tensors_of(model.architecture)) {
    if (tensor.name != kStaticRouter) {
      add(tensor, tensor.name);
      continue;
    }
    for (std::int64_t layer = 0; layer < model.architecture.layers; ++layer) {
      add(tensor, fmt::format("model.layers.{}.mlp.router.weight", layer));
    }
  }
  std::vector<Counterpart> pairs;
  for (auto& [name, pair] : by_name) {
    fuse(pairs.emplace_back(std::move(pair)), model);
  }
  return pairs;
}

}  // namespace backstay::cli
