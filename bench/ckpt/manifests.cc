#include <fcntl.h>

#include "base/error.h"
#include "base/fd.h"
#include "bench/ckpt/measures.h"
#include "ckpt/atlas.h"
#include "ckpt/names.h"
#include "ckpt/posix_store.h"

namespace backstay::bench {
namespace {

using namespace ckpt;

constexpr std::int64_t kLayers = 126;
constexpr std::int64_t kHidden = 16384;
constexpr std::int64_t kFfn = 53248;
constexpr std::int64_t kKeys = 1024;
constexpr std::int64_t kVocabulary = 128256;
constexpr std::int64_t kTensorParallel = 8;
constexpr std::int64_t kStages = 16;

struct Weight {
  LogicalTensor tensor;
  std::int64_t layer;
  // The one that tensor parallelism cuts.
  std::size_t axis;
};

std::vector<Weight> llama() {
  std::vector<Weight> weights;
  const auto add = [&](const std::string& name, const Shape& shape, std::int64_t layer, int axis) {
    for (const char* prefix : {"", "optimizer.exp_avg.", "optimizer.exp_avg_sq."}) {
      weights.push_back({{prefix + name + ".weight", DType::f32, shape}, layer, std::size_t(axis)});
    }
  };
  add("model.embed_tokens", {kVocabulary, kHidden}, 0, 0);
  for (std::int64_t layer = 0; layer < kLayers; ++layer) {
    const std::string prefix = fmt::format("model.layers.{}.", layer);
    add(prefix + "self_attn.q_proj", {kHidden, kHidden}, layer, 0);
    add(prefix + "self_attn.k_proj", {kKeys, kHidden}, layer, 0);
    add(prefix + "self_attn.v_proj", {kKeys, kHidden}, layer, 0);
    add(prefix + "self_attn.o_proj", {kHidden, kHidden}, layer, 1);
    add(prefix + "mlp.gate_proj", {kFfn, kHidden}, layer, 0);
    add(prefix + "mlp.up_proj", {kFfn, kHidden}, layer, 0);
    add(prefix + "mlp.down_proj", {kHidden, kFfn}, layer, 1);
    add(prefix + "input_layernorm", {kHidden}, layer, 0);
    add(prefix + "post_attention_layernorm", {kHidden}, layer, 0);
  }
  add("model.norm", {kHidden}, kLayers - 1, 0);
  add("lm_head", {kVocabulary, kHidden}, kLayers - 1, 0);
  return weights;
}

void cut(Slice& slice, std::size_t axis, std::int64_t part, std::int64_t parts) {
  const std::int64_t length = slice.tensor.shape[axis];
  const std::int64_t share = divide_up(length, parts);
  slice.box_start[axis] = std::min(length, part * share);
  slice.box_shape[axis] = std::min(share, length - slice.box_start[axis]);
  slice.count = element_count(slice.box_shape);
}

// Under FSDP each rank has rows of every tensor. In 3D, ranks count through tensor parallelism,
// then data parallelism, which cuts boxes flat, then pipeline stages.
void place(const std::vector<Weight>& weights, std::int64_t rank, std::int64_t ranks, bool is_3d,
           Layout& layout) {
  const std::int64_t copies = ranks / kTensorParallel / kStages;
  std::size_t used = 0;
  std::uint64_t offset = 0;
  for (const Weight& weight : weights) {
    if (is_3d && weight.layer * kStages / kLayers != rank / kTensorParallel / copies) {
      continue;
    }
    // The last rank's slices are reused, so that making them costs less than committing them.
    layout.slices.resize(std::max(layout.slices.size(), used + 1));
    Slice& slice = layout.slices[used++];
    if (slice.tensor.name != weight.tensor.name) {
      slice = whole(weight.tensor, 0);
    }
    if (is_3d) {
      cut(slice, weight.axis, rank % kTensorParallel, kTensorParallel);
      slice.count /= copies;
      slice.first = rank / kTensorParallel % copies * slice.count;
    } else {
      cut(slice, 0, rank, ranks);
    }
    slice.offset = offset;
    offset += slice.bytes();
  }
  layout.slices.resize(used);
  layout.bytes = round_up(offset, kBlockBytes);
}

}  // namespace

Figures measure_manifest(const std::string& folder, std::int64_t ranks,
                         const std::string& sharding) {
  if (ranks < kTensorParallel * kStages || ranks % (kTensorParallel * kStages) != 0) {
    throw InputError("the ranks must be a multiple of {}", kTensorParallel * kStages);
  }
  const CheckpointId id{Generation(1), Step(1)};
  const std::vector<Weight> weights = llama();
  const auto layout = std::make_shared<Layout>();
  PosixStore store(folder, PosixStore::Access::sequential);
  AtlasBuilder atlas;
  Figures figures;
  for (Rank rank; rank.value < ranks; rank = rank + 1) {
    place(weights, rank.value, ranks, sharding == "3d", *layout);
    figures["slices"] += layout->slices.size();
    figures["commit"] += seconds_of([&] { atlas.add({rank, layout, layout->bytes, 1}); });
  }
  figures["commit"] += seconds_of([&] {
    write_manifest(store, {id, {id.generation}, ranks}, std::move(atlas));
  });
  const Fd file = open_file(store.describe(manifest_key(id)), O_RDONLY);
  figures["size"] = file_size(file, kManifestName);
  posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
  figures["load"] = seconds_of([&] { read_manifest(store, id); });
  return figures;
}

}  // namespace backstay::bench
