#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ckpt/tensor_reader.h"
#include "runtime/cli/hf_tensors.h"

// Checkpoints to and from a Hugging Face model's folder, in bounded memory.
namespace backstay::cli {

constexpr const char* kHfConfigName = "config.json";

bool describes_model(const ckpt::Recipe& recipe);
// Throws InputError if it doesn't.
train::Architecture architecture_of(const ckpt::Recipe& recipe);

// Throws InputError unless the checkpoint's weights are exactly those of the model.
void require_weights_of(const train::Architecture& architecture, const ckpt::Atlas& atlas,
                        const std::string& place);

// Writes config.json last, and returns the tensors. Throws InputError if the folder has a model
// already. After any Error, it is as it was.
std::vector<ckpt::LogicalTensor> export_hf(ckpt::TensorReader& reader,
                                           const train::Architecture& architecture,
                                           ckpt::Store& folder, std::uint64_t shard_bytes);

// A model's weights on their way into the step 0 of a new job.
class HfImport {
 public:
  // `folder` must outlive this. Throws InputError unless the safetensors files under `keys` have
  // exactly the tensors that its config.json implies.
  HfImport(ckpt::Store& folder, const std::vector<std::string>& keys);

  const ckpt::ManifestHead& head() const { return head_; }
  std::vector<ckpt::LogicalTensor> tensors() const;

  void commit_to(ckpt::Store& store, Generation generation, const ckpt::Meter& meter);

 private:
  struct Stored {
    ckpt::Slice slice;
    std::string key;
  };

  void list_tensors(const std::vector<std::string>& keys, Family family);
  void match_tensors(const HfModel& model);
  void drop_tied_head(const std::string& embedding);
  void read(const ckpt::LogicalTensor& theirs, std::int64_t first, std::span<float> into);

  ckpt::Store& folder_;
  ckpt::ManifestHead head_;
  std::vector<Counterpart> pairs_;
  std::map<std::string, Stored> stored_;
  std::string open_key_;
  std::unique_ptr<ckpt::Store::Reader> reader_;
};

}  // namespace backstay::cli
