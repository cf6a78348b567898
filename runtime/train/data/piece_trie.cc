#include "runtime/train/data/piece_trie.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace backstay::data {

PieceTrie::PieceTrie(const PieceModel& model,
                     std::initializer_list<PieceModel::Piece::Type> types) {
  std::map<std::string_view, int> sorted;
  for (int id = 0; id < std::ssize(model.pieces); ++id) {
    if (std::ranges::count(types, model.pieces[id].type) > 0) {
      sorted.emplace(model.pieces[id].text, id);
    }
  }
  std::vector<const char*> texts;
  std::vector<std::size_t> sizes;
  std::vector<int> ids;
  for (const auto& [text, id] : sorted) {
    texts.push_back(text.data());
    sizes.push_back(text.size());
    ids.push_back(id);
  }
  empty_ = sorted.empty();
  if (const int error = trie_.build(ids.size(), texts.data(), sizes.data(), ids.data());
      error != 0) {
    throw Error("cannot index the tokenizer's pieces: Darts gave error {}", error);
  }
}

}  // namespace backstay::data
