#pragma once

#include <array>

#include "runtime/train/data/piece_trie.h"
#include "runtime/train/data/tokenizer.h"

namespace backstay::data {

// Cuts normalized text into the pieces with the highest sum of scores. Rounding decides between
// cuts that tie, and SentencePiece's releases round differently: this does as 0.2.3 does, and not
// as Debian's. Thread-safe.
class Unigram {
 public:
  Unigram(const PieceModel& model, std::int32_t unknown);

  // A character that is in no piece gives the unknown id, or else the ids of its bytes.
  void encode(std::string_view text, Ids& ids) const;

 private:
  // The best way to some point in the text, by its last piece.
  struct Path {
    float score = 0;
    std::int32_t id = 0;
    // 0 until a way is known.
    std::uint32_t size = 0;
  };

  std::vector<Path> best_paths(std::string_view text) const;

  PieceTrie trie_;
  std::vector<float> scores_;
  std::int32_t unknown_;
  std::optional<std::array<std::int32_t, 256>> byte_ids_;
};

}  // namespace backstay::data
