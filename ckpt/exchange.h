#pragma once

#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ckpt/safetensors.h"
#include "ckpt/tensor_reader.h"

// Checkpoints to and from safetensors, in bounded memory.
namespace backstay::ckpt {

// Writes and finishes the file. With `head`, its metadata lets an import bring back the very
// checkpoint, so give that only with all of the tensors. Their checksum comes before them in the
// file, so they are read, and metered, twice.
void export_safetensors(TensorReader& reader, std::vector<const LogicalTensor*> tensors,
                        const ManifestHead* head, Store::Writer& file, const Meter& meter);

// The tensors of one or more safetensors files, on their way into a checkpoint.
class Import {
 public:
  // `source` must outlive this. Throws InputError for a bad file, or a name that two files have.
  Import(Store& source, const std::vector<std::string>& keys);

  // That of the checkpoint that was exported, or else step 0 with no recipe.
  const ManifestHead& head() const { return head_; }
  std::vector<LogicalTensor> tensors() const;

  // Makes it the step 0 of a new run: 16-bit floats become fp32, and each tensor gets one of zeros
  // under each of `prefixes`. Tensors that have such a prefix already are dropped.
  void start_afresh(std::span<const std::string_view> prefixes);
  // Throws InputError, and commits nothing, if a file has a checksum and fails it.
  void commit_to(Store& store, Generation generation, const Meter& meter);

 private:
  struct File {
    std::string key;
    // Only our own exports have one.
    std::optional<std::string> expected_checksum;
    std::uint32_t checksum = 0;
  };
  struct Item {
    LogicalTensor tensor;
    // Null for zeros.
    File* file = nullptr;
    std::uint64_t offset = 0;
    DType stored_type = DType::f32;
    // Of what has been read of it.
    std::uint32_t checksum = 0;
  };

  void adopt(const std::string& description);
  void read(Item& item, std::uint64_t from, MutableBytes into);
  void read_stored(Item& item, std::uint64_t from, MutableBytes into);
  void check_files();

  Store& source_;
  std::list<File> files_;
  ManifestHead head_;
  std::vector<Item> items_;
  // Left out of the checkpoint, but not of their files' checksums.
  std::vector<Item> dropped_;
  const File* open_file_ = nullptr;
  std::unique_ptr<Store::Reader> reader_;
};

}  // namespace backstay::ckpt
