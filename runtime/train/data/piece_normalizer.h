#pragma once

#include <cstdint>

#include "runtime/train/data/piece_trie.h"

namespace backstay::data {

// Normalizes text as a SentencePiece model asks. The library can't be asked for only this step.
// Thread-safe.
class PieceNormalizer {
 public:
  // The model must outlive this. Throws InputError.
  explicit PieceNormalizer(const PieceModel& model);

  std::string normalize(std::string_view text) const;

 private:
  std::string_view take_normalized(std::string_view& text) const;

  const PieceModel& model_;
  // These are left as they are.
  PieceTrie user_symbols_;
  // The rules: a trie, whose values are offsets of C strings among the replacements.
  std::vector<std::uint32_t> nodes_;
  std::string replacements_;
};

}  // namespace backstay::data
