#pragma once

#include <darts.h>

#include <initializer_list>
#include <string_view>

#include "runtime/train/data/piece_model.h"

namespace backstay::data {

// The bytes of the character that `text` starts with.
inline std::size_t character_size(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const std::size_t size = lead < 0xc0 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  return std::min(size, text.size());
}

// Finds a model's pieces of some types in text. Thread-safe.
class PieceTrie {
 public:
  PieceTrie(const PieceModel& model, std::initializer_list<PieceModel::Piece::Type> types);
  PieceTrie(const PieceTrie&) = delete;

  // Calls `found(size, id)` for each that `text` starts with, from the shortest on.
  template <class Found>
  void find_prefixes(std::string_view text, Found found) const {
    constexpr int kDeadEnd = -2;
    int id = empty_ ? kDeadEnd : 0;
    for (std::size_t node = 0, size = 0; size < text.size() && id != kDeadEnd;) {
      if (id = trie_.traverse(text.data(), node, size, size + 1); id >= 0) {
        found(size, id);
      }
    }
  }

 private:
  Darts::DoubleArray trie_;
  bool empty_ = true;
};

}  // namespace backstay::data
