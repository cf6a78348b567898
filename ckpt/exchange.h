#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ckpt/safetensors.h"
#include "ckpt/tensor_reader.h"

// Checkpoints to and from safetensors, in bounded memory.
namespace backstay::ckpt {

// Writes and finishes the file. With `head`, its metadata lets an import bring back the very
// checkpoint, so give that only with all of the tensors.
void export_safetensors(TensorReader& reader, std::vector<const LogicalTensor*> tensors,
                        const ManifestHead* head, Store::Writer& file, const Meter& meter);

// The tensors of one or more safetensors files, on their way into a checkpoint.
class Import {
 public:
  // `source` must outlive this. Throws InputError for a bad file, or a name that two files have.
  Import(Store& source, const std::vector<std::string>& keys);

  // That of the checkpoint that was exported, or else step 0 with no recipe.
  const ManifestHead& head() const { return head_; }
  std::size_t tensors() const { return items_.size(); }
  std::uint64_t bytes() const;

  // Makes it the step 0 of a new run: 16-bit floats become fp32, and each tensor gets one of zeros
  // under each of `prefixes`. Tensors that have such a prefix already are dropped.
  void start_afresh(std::span<const std::string_view> prefixes);
  void commit_to(Store& store, const Meter& meter);

 private:
  struct Item {
    LogicalTensor tensor;
    // Null for zeros.
    const std::string* key = nullptr;
    std::uint64_t offset = 0;
    DType stored_type = DType::f32;
  };

  void adopt(const std::string& description);
  void read(const Item& item, std::uint64_t from, MutableBytes into);

  Store& source_;
  std::vector<std::string> keys_;
  ManifestHead head_;
  std::vector<Item> items_;
  const std::string* open_key_ = nullptr;
  std::unique_ptr<Store::Reader> file_;
};

}  // namespace backstay::ckpt
