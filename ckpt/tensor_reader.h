#pragma once

#include <functional>
#include <list>
#include <memory>
#include <span>
#include <stop_token>
#include <vector>

#include "base/mapping.h"
#include "ckpt/atlas.h"
#include "ckpt/piece.h"

namespace backstay::ckpt {

// Reads any slices of a checkpoint's logical tensors, whatever layout stored them, in bounded
// memory. Not thread-safe.
class TensorReader {
 public:
  using Open = std::function<std::unique_ptr<PieceSource>(const PieceSummary&)>;

  // `atlas` must be of a whole checkpoint.
  TensorReader(std::shared_ptr<const Atlas> atlas, Open open, std::stop_token stop = {});
  // The checkpoint that is committed in `store`, which must outlive this.
  TensorReader(Store& store, CheckpointId id, std::stop_token stop = {});

  const Atlas& atlas() const { return *atlas_; }

  // Puts each slice at its offset in `into`. One call fetches only the chunks that it needs, each
  // once, and verifies them. Throws InputError if the checkpoint has no such tensor, and Error if a
  // chunk is damaged.
  void read(std::span<const Slice> slices, MutableBytes into);

 private:
  struct Move;

  void read_piece(Rank rank, std::vector<Move>& moves, MutableBytes into);
  PieceSource& source_of(const PieceSummary& piece);

  std::shared_ptr<const Atlas> atlas_;
  Open open_;
  std::stop_token stop_;
  Mapping buffer_;
  // Most recently used first.
  std::list<std::unique_ptr<PieceSource>> sources_;
};

// How much of a checkpoint is best read at a time.
constexpr std::size_t kWindowBytes = 32 * kMiB;

// Cuts whole tensors into slices, in order, and visits as many at a time as fit in a window.
void for_each_window(std::span<const LogicalTensor* const> tensors, std::size_t window_bytes,
                     const std::function<void(std::span<const Slice>)>& visit);

// Reads whole tensors in order, and visits each in one or more parts. An empty one has one part.
void stream(TensorReader& reader, std::span<const LogicalTensor* const> tensors,
            const std::function<void(const Slice&, Bytes)>& visit);

}  // namespace backstay::ckpt
