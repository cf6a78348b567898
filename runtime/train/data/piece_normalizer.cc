#include "runtime/train/data/piece_normalizer.h"

#include "base/error.h"
#include "runtime/train/data/token_type.h"

namespace backstay::data {
namespace {

// A node of the rules' trie is one word, in the format of Darts-clone. Its children lie at its own
// index, XOR its offset, XOR their labels. The child with label 0 holds the value.
constexpr std::uint32_t kIsValue = 1U << 31;
constexpr std::uint32_t kLabel = kIsValue | 0xff;
constexpr std::uint32_t kHasValue = 1U << 8;
constexpr std::uint32_t kIsFar = 1U << 9;

std::uint32_t offset_of(std::uint32_t node) {
  return node >> 10 << ((node & kIsFar) != 0 ? 8 : 0);
}

}  // namespace

PieceNormalizer::PieceNormalizer(const PieceModel& model)
    : model_(model), user_symbols_(model, {PieceModel::Piece::Type::user_defined}) {
  const Bytes rules = bytes_of(model.rules);
  if (rules.empty()) {
    return;
  }
  constexpr std::size_t kWord = sizeof(std::uint32_t);
  const std::size_t trie_bytes = rules.size() < kWord ? 0 : load<std::uint32_t>(rules, 0);
  if (trie_bytes < kWord || kWord + trie_bytes > rules.size()) {
    throw InputError("--tokenizer-model: its normalization rules are damaged");
  }
  nodes_.resize(trie_bytes / kWord);
  std::memcpy(nodes_.data(), &rules[kWord], nodes_.size() * kWord);
  replacements_ = text_of(rules.subspan(kWord + trie_bytes));
}

// Takes the longest user's symbol, or else the longest rule's text, or else one character.
inline std::string_view PieceNormalizer::take_normalized(std::string_view& text) const {
  std::size_t taken = 0;
  user_symbols_.find_prefixes(text, [&](std::size_t size, int) { taken = size; });
  const char* replacement = nullptr;
  if (taken == 0 && !nodes_.empty()) {
    std::size_t at = offset_of(nodes_[0]);
    for (std::size_t size = 1; size <= text.size(); ++size) {
      const auto label = static_cast<unsigned char>(text[size - 1]);
      at ^= label;
      if (at >= nodes_.size() || (nodes_[at] & kLabel) != label) {
        break;
      }
      const bool has_value = (nodes_[at] & kHasValue) != 0;
      at ^= offset_of(nodes_[at]);
      if (has_value && at < nodes_.size() && (nodes_[at] & ~kIsValue) < replacements_.size()) {
        taken = size;
        replacement = &replacements_[nodes_[at] & ~kIsValue];
      }
    }
  }
  const std::string_view original(text.data(), taken > 0 ? taken : character_size(text));
  text.remove_prefix(original.size());
  return replacement != nullptr ? replacement : original;
}

std::string PieceNormalizer::normalize(std::string_view text) const {
  const std::string_view space = model_.escapes_spaces ? "▁" : " ";
  const bool trims = model_.removes_extra_spaces;
  for (std::string_view rest = text; trims && !rest.empty() && take_normalized(rest) == " ";) {
    text = rest;
  }
  if (text.empty()) {
    return "";
  }
  std::string result(model_.adds_space && !model_.space_is_suffix ? space : "");
  result.reserve(text.size() * 3 / 2);
  for (bool after_space = true; !text.empty();) {
    std::string_view part = take_normalized(text);
    while (trims && after_space && part.starts_with(' ')) {
      part.remove_prefix(1);
    }
    for (const char byte : part) {
      after_space = byte == ' ';
      if (after_space) {
        result += space;
      } else {
        result += byte;
      }
    }
  }
  while (trims && result.ends_with(space)) {
    result.resize(result.size() - space.size());
  }
  result += model_.adds_space && model_.space_is_suffix ? space : "";
  return result;
}

}  // namespace backstay::data
