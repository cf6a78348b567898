#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "ckpt/manifest.h"
#include "ckpt/piece.h"

namespace backstay::ckpt {

// Reads any slice of a checkpoint's logical tensors, whatever layout stored them. It fetches only
// the chunks that it needs, verifies each, and keeps a bounded number. Not thread-safe.
class TensorReader {
 public:
  // Opens copy number `copy` of a rank's piece, or returns null when there are no more.
  using Open = std::function<std::unique_ptr<PieceSource>(Rank rank, std::size_t copy)>;

  TensorReader(std::vector<PieceRecord> pieces, Open open, std::stop_token stop = {});
  ~TensorReader();

  // Sorted by name.
  std::vector<LogicalTensor> tensors() const;

  // Packs the elements of `slice` at the start of `into`; the slice's offset is not used. Throws
  // InputError if the checkpoint has no such tensor, and Error if no copy of a chunk is intact.
  void read(const Slice& slice, MutableBytes into);

 private:
  struct Holder {
    const PieceRecord* piece;
    const Slice* slice;
  };
  struct StoredRun;
  struct OpenPiece;

  void select(const LogicalTensor& tensor);
  void copy(const PieceRecord& piece, std::uint64_t offset, MutableBytes into);
  Bytes chunk_of(const PieceRecord& piece, std::size_t chunk);
  void fetch(OpenPiece& open, std::size_t chunk);

  std::vector<PieceRecord> pieces_;
  Open open_;
  std::stop_token stop_;
  std::map<std::string_view, std::vector<Holder>> holders_;
  // Where the elements of the tensor that was read last are stored, in their logical order.
  const LogicalTensor* selected_ = nullptr;
  std::vector<StoredRun> runs_;
  // Most recently used first.
  std::list<OpenPiece> open_pieces_;
};

}  // namespace backstay::ckpt
