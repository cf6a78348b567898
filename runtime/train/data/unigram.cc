#include "runtime/train/data/unigram.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace backstay::data {
namespace {

using Type = PieceModel::Piece::Type;

// All three are SentencePiece's. Sums past the last start again from 0, to keep their precision.
constexpr float kUnknownPenalty = 10;
constexpr double kUserBonusPerByte = 0.1;
constexpr float kLargestSum = 100'000;

}  // namespace

Unigram::Unigram(const PieceModel& model, std::int32_t unknown)
    : trie_(model, {Type::normal, Type::user_defined}), unknown_(unknown) {
  float lowest = std::numeric_limits<float>::max();
  for (const auto& [text, score, type] : model.pieces) {
    scores_.push_back(type == Type::user_defined ? kUserBonusPerByte * (text.size() - 1) : score);
    lowest = type == Type::normal ? std::min(lowest, score) : lowest;
  }
  scores_[unknown] = lowest - kUnknownPenalty;
  if (model.falls_back_to_bytes) {
    byte_ids_.emplace();
    for (int byte = 0; byte < 256; ++byte) {
      const auto piece = std::ranges::find(model.pieces, fmt::format("<0x{:02X}>", byte),
                                           &PieceModel::Piece::text);
      (*byte_ids_)[byte] = piece == model.pieces.end() ? unknown : piece - model.pieces.begin();
    }
  }
}

std::vector<Unigram::Path> Unigram::best_paths(std::string_view text) const {
  std::vector<Path> paths(text.size() + 1);
  std::size_t reached = 0;
  for (std::size_t start = 0; start < text.size();) {
    if (const float sum = paths[start].score; std::abs(sum) > kLargestSum) {
      for (std::size_t end = start; end <= reached; ++end) {
        paths[end].score -= sum;
      }
    }
    const float before = paths[start].score;
    const auto offer = [&](std::size_t size, std::int32_t id) {
      Path& best = paths[start + size];
      if (const float score = before + scores_[id]; best.size == 0 || score > best.score) {
        best = {score, id, static_cast<std::uint32_t>(size)};
      }
      reached = std::max(reached, start + size);
    };
    const std::string_view rest = text.substr(start);
    const std::size_t character = character_size(rest);
    bool known = false;
    trie_.find_prefixes(rest, [&](std::size_t size, std::int32_t id) {
      known |= size == character;
      offer(size, id);
    });
    if (!known) {
      offer(character, unknown_);
    }
    start += character;
  }
  return paths;
}

void Unigram::encode(std::string_view text, Ids& ids) const {
  const std::vector<Path> paths = best_paths(text);
  const auto before = std::ssize(ids);
  for (std::size_t end = text.size(); end > 0; end -= paths[end].size) {
    if (paths[end].id == unknown_ && byte_ids_) {
      for (std::size_t back = 1; back <= paths[end].size; ++back) {
        ids.push_back((*byte_ids_)[static_cast<unsigned char>(text[end - back])]);
      }
    } else {
      ids.push_back(paths[end].id);
    }
  }
  std::reverse(ids.begin() + before, ids.end());
}

}  // namespace backstay::data
