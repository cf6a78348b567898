#include "runtime/cli/hf_exchange.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "base/error.h"
#include "ckpt/element.h"
#include "ckpt/safetensors.h"
#include "ckpt/whole_tensors.h"
#include "runtime/cli/progress_bar.h"
#include "runtime/cli/seeding.h"
#include "runtime/train/options.h"
#include "runtime/train/parameters.h"

namespace backstay::cli {
namespace {

using ckpt::LogicalTensor;
using ckpt::Slice;

constexpr std::uint64_t kLargestConfig = 16 * kMiB;
constexpr const char* kHead = "lm_head.weight";
constexpr const char* kIndexName = "model.safetensors.index.json";

std::span<float> floats_of(const Slice& slice, MutableBytes window) {
  return {reinterpret_cast<float*>(&window[slice.offset]), static_cast<std::size_t>(slice.count)};
}

// Older versions of Transformers saved these constants with the weights.
bool is_buffer(std::string_view name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with(".rotary_emb.inv_freq");
}

std::vector<std::vector<const LogicalTensor*>> cut_into_shards(
    const std::vector<LogicalTensor>& tensors, std::uint64_t shard_bytes) {
  std::vector<std::vector<const LogicalTensor*>> shards;
  std::uint64_t used = 0;
  for (const LogicalTensor& tensor : tensors) {
    const std::uint64_t bytes = ckpt::bytes_in({&tensor, 1});
    if (shards.empty() || used + bytes > shard_bytes) {
      shards.emplace_back();
      used = 0;
    }
    shards.back().push_back(&tensor);
    used += bytes;
  }
  return shards;
}

// Adds each file's name to `written` before the file is begun.
void write_shards(const ckpt::SliceReader& read, const std::vector<LogicalTensor>& tensors,
                  std::uint64_t shard_bytes, ckpt::Store& folder,
                  std::vector<std::string>& written) {
  const auto shards = cut_into_shards(tensors, shard_bytes);
  ProgressBar bar("exporting", ckpt::bytes_in(tensors));
  std::vector<std::string> places;
  for (const auto& shard : shards) {
    const std::string name =
        written.emplace_back(shards.size() == 1 ? "model.safetensors"
                                                : fmt::format("model-{:05}-of-{:05}.safetensors",
                                                              written.size() + 1, shards.size()));
    ckpt::write_safetensors(read, shard, {{"format", "pt"}}, *folder.create(name, 0), bar.meter());
    for (const LogicalTensor* tensor : shard) {
      places.push_back(fmt::format(R"(  "{}": "{}")", tensor->name, name));
    }
  }
  if (shards.size() > 1) {
    folder.put(written.emplace_back(kIndexName),
               bytes_of(fmt::format(
                   "{{\"metadata\": {{\"total_size\": {}}}, \"weight_map\": {{\n{}\n}}}}\n",
                   ckpt::bytes_in(tensors), fmt::join(places, ",\n"))));
  }
}

}  // namespace

bool describes_model(const ckpt::Recipe& recipe) {
  return recipe.identity.contains("--num-layers") || recipe.settings.contains("--num-layers");
}

train::Architecture architecture_of(const ckpt::Recipe& recipe) {
  if (!describes_model(recipe)) {
    throw InputError(
        "the checkpoint is not of the built-in trainer, so its model is unknown. --format "
        "safetensors exports its tensors as they are");
  }
  train::FlagValues flags = recipe.identity;
  flags.insert(recipe.settings.begin(), recipe.settings.end());
  return train::architecture_in(flags);
}

void require_weights_of(const train::Architecture& architecture, const ckpt::Atlas& atlas,
                        const std::string& place) {
  std::set<std::string> names;
  for (const LogicalTensor& wanted : train::tensors_of(architecture)) {
    const ckpt::StoredTensor* stored = atlas.find(wanted);
    if (stored == nullptr || stored->tensor != wanted) {
      throw InputError("the model's {} is {}, and in {} it is {}", wanted.name,
                       describe_type(wanted), place,
                       stored != nullptr ? describe_type(stored->tensor) : "missing");
    }
    names.insert(wanted.name);
  }
  for (const ckpt::StoredTensor& stored : atlas.tensors()) {
    if (is_weight(stored.tensor) && !names.contains(stored.tensor.name)) {
      throw InputError("{} has {}, which the model lacks", place, stored.tensor.name);
    }
  }
}

std::vector<LogicalTensor> export_hf(ckpt::TensorReader& reader,
                                     const train::Architecture& architecture, ckpt::Store& folder,
                                     std::uint64_t shard_bytes) {
  const std::string config = make_hf_config(architecture);
  require_weights_of(architecture, reader.atlas(), "the checkpoint");
  for (const std::string& name : folder.list("")) {
    if (name == kHfConfigName || name == kIndexName || name.ends_with(".safetensors")) {
      throw InputError("{} exists: remove it, or give another folder", folder.describe(name));
    }
  }
  const std::vector<Counterpart> pairs = counterparts_of({family_of(architecture), architecture});
  std::vector<LogicalTensor> tensors;
  std::ranges::transform(pairs, std::back_inserter(tensors), &Counterpart::theirs);
  const Elements ours = [&](const LogicalTensor& tensor, std::int64_t first, std::span<float> run) {
    Slice slice = ckpt::whole(tensor, 0);
    slice.first = first;
    slice.count = std::ssize(run);
    reader.read({&slice, 1}, std::as_writable_bytes(run));
  };
  auto pair = pairs.begin();
  const auto read = [&](std::span<const Slice> slices, MutableBytes window) {
    for (const Slice& slice : slices) {
      pair = std::ranges::find(pair, pairs.end(), slice.tensor, &Counterpart::theirs);
      pair->read_theirs(ours, slice.first, floats_of(slice, window));
    }
  };
  std::vector<std::string> written;
  try {
    write_shards(read, tensors, shard_bytes, folder, written);
    folder.put(written.emplace_back(kHfConfigName), bytes_of(config));
  } catch (const Error&) {
    std::ranges::for_each(written, std::bind_front(&ckpt::Store::remove, &folder));
    throw;
  }
  return tensors;
}

HfImport::HfImport(ckpt::Store& folder, const std::vector<std::string>& keys) : folder_(folder) {
  const HfModel model =
      parse_hf_config(folder.get(kHfConfigName, kLargestConfig), folder.describe(kHfConfigName));
  list_tensors(keys, model.family);
  if (model.architecture.tied) {
    drop_tied_head(model.family == Family::gpt2 ? "transformer.wte.weight"
                                                : "model.embed_tokens.weight");
  }
  match_tensors(model);
  // With no identity, any job whose model fits may start from it.
  head_.recipe.settings = train::flags_for(model.architecture);
}

// A model that was saved without its head has no prefix to its names.
void HfImport::list_tensors(const std::vector<std::string>& keys, Family family) {
  const std::string prefix = family == Family::gpt2 ? "transformer." : "model.";
  for (const std::string& key : keys) {
    for (Slice& slice :
         read_safetensors_header(*folder_.open(key), folder_.describe(key)).tensors) {
      const std::string& name = slice.tensor.name;
      if (is_buffer(name)) {
        continue;
      }
      if (!ckpt::fits_float(slice.tensor.dtype)) {
        throw InputError("tensor {} is {}, and training starts only from f32, bf16 or f16 weights",
                         name, name_of(slice.tensor.dtype));
      }
      const std::string full = name == kHead || name.starts_with(prefix) ? name : prefix + name;
      if (const auto [first, added] = stored_.emplace(full, Stored{slice, key}); !added) {
        throw InputError("tensor {} is in {} and again in {}", name,
                         folder_.describe(first->second.key), folder_.describe(key));
      }
    }
  }
}

// Tied weights may be saved under either name, or both.
void HfImport::drop_tied_head(const std::string& embedding) {
  if (!stored_.contains(kHead)) {
    return;
  }
  stored_.emplace(embedding, stored_.at(kHead));
  const ckpt::Shape& shape = stored_.at(kHead).slice.tensor.shape;
  bool equal = shape == stored_.at(embedding).slice.tensor.shape;
  std::vector<float> one;
  std::vector<float> other;
  for (std::int64_t done = 0; equal && done < ckpt::element_count(shape); done += std::ssize(one)) {
    one.resize(std::min<std::int64_t>(kMiB, ckpt::element_count(shape) - done));
    other.resize(one.size());
    read({kHead}, done, one);
    read({embedding}, done, other);
    equal = one == other;
  }
  if (!equal) {
    throw InputError("{} differs from {}, so set tie_word_embeddings to false in {}", kHead,
                     embedding, folder_.describe(kHfConfigName));
  }
  stored_.erase(kHead);
}

void HfImport::match_tensors(const HfModel& model) {
  pairs_ = counterparts_of(model, stored_.contains("model.layers.0.mlp.experts.gate_up_proj"));
  std::set<std::string> wanted;
  for (const Counterpart& pair : pairs_) {
    const auto found = stored_.find(pair.theirs.name);
    if (found == stored_.end() || found->second.slice.tensor.shape != pair.theirs.shape) {
      throw InputError(
          "by {}, tensor {} has the shape [{}], but it is {}", folder_.describe(kHfConfigName),
          pair.theirs.name, fmt::join(pair.theirs.shape, ", "),
          found == stored_.end() ? "missing" : describe_type(found->second.slice.tensor));
    }
    wanted.insert(pair.theirs.name);
  }
  for (const auto& [name, stored] : stored_) {
    if (!wanted.contains(name)) {
      throw InputError("{} has tensor {}, for which Backstay's model has no place",
                       folder_.describe(stored.key), stored.slice.tensor.name);
    }
  }
}

std::vector<LogicalTensor> HfImport::tensors() const {
  std::vector<LogicalTensor> tensors;
  for (const Counterpart& pair : pairs_) {
    tensors.insert(tensors.end(), pair.ours.begin(), pair.ours.end());
  }
  return tensors;
}

void HfImport::read(const LogicalTensor& theirs, std::int64_t first, std::span<float> into) {
  const auto& [slice, key] = stored_.at(theirs.name);
  if (key != open_key_) {
    reader_ = folder_.open(key);
    open_key_ = key;
  }
  const DType type = slice.tensor.dtype;
  const MutableBytes floats = std::as_writable_bytes(into);
  std::vector<std::byte> halves(type == DType::f32 ? 0 : floats.size() / 2);
  reader_->read(slice.offset + first * size_of(type), halves.empty() ? floats : halves, {});
  if (!halves.empty()) {
    ckpt::widen(type, halves, floats);
  }
}

void HfImport::commit_to(ckpt::Store& store, Generation generation, const ckpt::Meter& meter) {
  const Elements theirs = std::bind_front(&HfImport::read, this);
  auto pair = pairs_.begin();
  const auto read_slices = [&](std::span<const Slice> slices, MutableBytes window) {
    for (const Slice& slice : slices) {
      pair = std::find_if(pair, pairs_.end(), [&](const Counterpart& each) {
        return std::ranges::count(each.ours, slice.tensor) > 0;
      });
      pair->read_ours(theirs, slice.tensor, slice.first, floats_of(slice, window));
    }
  };
  head_.checkpoint.generation = generation;
  ckpt::commit_tensors(store, head_, tensors(), read_slices, meter, [] {});
}

}  // namespace backstay::cli
