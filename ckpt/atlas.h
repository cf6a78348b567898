#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ckpt/manifest.h"
#include "ckpt/piece.h"

// Where the elements of a checkpoint's tensors lie. A tensor that is cut evenly over the ranks
// takes the same room however many they are.
namespace backstay::ckpt {

struct PieceSummary {
  Rank rank;
  std::uint64_t bytes = 0;
  std::uint64_t chunk_bytes = 0;
  std::uint64_t stored_bytes = 0;
  std::uint32_t fingerprint = 0;
  std::optional<std::uint32_t> contents;

  bool describes(const Layout& layout) const;
  // And its contents, if those are known.
  bool describes(const PieceInfo& piece) const;
};

// One checksum for the checksums of a piece's chunks, which is the same in every tier.
std::uint32_t contents_of(std::span<const std::uint32_t> checksums);

struct StoredTensor {
  LogicalTensor tensor;
  // Its slices, as the arithmetic series of docs/format.md.
  std::vector<std::int64_t> series;

  // The slice is valid only during the call. It lies in its tensor, but may not lie in the piece.
  void for_each_slice(const std::function<void(Rank, const Slice&)>& visit) const;
};

// Immutable, and so thread-safe.
class Atlas {
 public:
  // Throws Error if they are out of order or impossible.
  Atlas(std::vector<PieceSummary> pieces, std::vector<StoredTensor> tensors);

  // In order of rank.
  const std::vector<PieceSummary>& pieces() const { return pieces_; }
  // In order of name, then of owner.
  const std::vector<StoredTensor>& tensors() const { return tensors_; }

  // Null if there is none.
  const PieceSummary* piece(Rank rank) const;
  // What a program gets when it asks for this name and owner, whatever its type. Null if nothing.
  const StoredTensor* find(const LogicalTensor& tensor) const;

  // Throws unless each tensor's slices have as many elements as it has, and the pieces have room.
  void check_sizes() const;

 private:
  std::vector<PieceSummary> pieces_;
  std::vector<StoredTensor> tensors_;
};

// Takes pieces one at a time, and keeps none of their layouts. The atlas is smallest when they come
// in order of rank. Throws Error if they disagree about a tensor.
class AtlasBuilder {
 public:
  void add(const PieceRecord& piece);
  // Those of its pieces that this doesn't have yet.
  void add(const Atlas& atlas);

  // With all `ranks` pieces, throws unless every tensor is covered exactly once.
  Atlas finish(std::int64_t ranks) &&;

 private:
  struct Growing {
    StoredTensor stored;
    std::uint64_t coverage = 0;

    void add(Rank rank, const Slice& slice);
  };

  Growing& entry_for(const LogicalTensor& tensor);

  std::map<Rank, PieceSummary> pieces_;
  std::unordered_map<std::string, Growing> tensors_;
};

}  // namespace backstay::ckpt
