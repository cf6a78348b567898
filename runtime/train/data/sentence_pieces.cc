// SentencePiece's library checks a model and applies it. For speed, we normalize the text and cut
// it where no piece can span, so that the library is asked about each word only once.

#include <sentencepiece_processor.h>

#include <algorithm>
#include <bitset>

#include "base/error.h"
#include "runtime/train/data/piece_normalizer.h"
#include "runtime/train/data/unigram.h"
#include "runtime/train/data/word_cache.h"

namespace backstay::data {
namespace {

// The pairs of characters that stand together in some piece, and by chance a few more.
class Neighbours {
 public:
  explicit Neighbours(const PieceModel& model) {
    for (const PieceModel::Piece& piece : model.pieces) {
      std::string_view rest = piece.text;
      for (std::uint64_t pair = take_character(rest); !rest.empty();) {
        pair = pair << 32 | take_character(rest);
        pairs_.set(slot_of(pair));
      }
    }
  }

  // Removes the text up to the first place that no piece spans, and returns it.
  std::string_view take_word(std::string_view& text) const {
    std::string_view rest = text;
    std::uint64_t pair = take_character(rest);
    for (std::string_view ahead = rest; !ahead.empty(); rest = ahead) {
      pair = pair << 32 | take_character(ahead);
      if (!pairs_[slot_of(pair)]) {
        break;
      }
    }
    return {std::exchange(text, rest).data(), rest.data()};
  }

 private:
  static constexpr int kSlotBits = 22;

  static std::uint32_t take_character(std::string_view& text) {
    std::uint32_t bytes = 0;
    for (std::size_t left = character_size(text); left > 0; --left, text.remove_prefix(1)) {
      bytes = bytes << 8 | static_cast<unsigned char>(text.front());
    }
    return bytes;
  }

  static std::size_t slot_of(std::uint64_t pair) {
    return pair * 0x9e3779b97f4a7c15 >> (64 - kSlotBits);
  }

  std::bitset<1 << kSlotBits> pairs_;
};

class Model {
 public:
  explicit Model(const std::string& path) : file_(read_piece_model(path)) {
    if (const auto status = library_.LoadFromSerializedProto(file_.without_normalizer);
        !status.ok()) {
      throw InputError("--tokenizer-model: cannot load {}: {}", path, status.ToString());
    }
    normalizer_.emplace(file_);
    for (int id = 0; id < std::ssize(file_.pieces); ++id) {
      unknown_ = library_.IsUnknown(id) ? id : unknown_;
    }
    // How the library takes an unused piece apart depends on the rest of the text.
    const auto unused =
        std::ranges::count(file_.pieces, PieceModel::Piece::Type::unused, &PieceModel::Piece::type);
    if (file_.kind == PieceModel::Kind::unigram) {
      unigram_.emplace(file_, unknown_);
    } else if (file_.kind == PieceModel::Kind::bpe && unused == 0) {
      neighbours_.emplace(file_);
    }
  }

  const sentencepiece::SentencePieceProcessor& library() const { return library_; }

  void encode_word(std::string_view word, Ids& ids) const {
    Ids more;
    if (const auto status = library_.Encode(word, &more); !status.ok()) {
      throw InputError("SentencePiece cannot encode it: {}", status.ToString());
    }
    ids.insert(ids.end(), more.begin(), more.end());
  }

  void encode(const Encoder& cached, std::string_view text, Ids& ids) const {
    const std::string normalized = normalizer_->normalize(text);
    const auto before = std::ssize(ids);
    if (unigram_) {
      unigram_->encode(normalized, ids);
    } else {
      for (std::string_view rest = normalized; !rest.empty();) {
        cached(neighbours_ ? neighbours_->take_word(rest) : std::exchange(rest, {}), ids);
      }
    }
    const auto both_unknown = [this](std::int32_t left, std::int32_t right) {
      return left == unknown_ && right == unknown_;
    };
    ids.erase(std::unique(ids.begin() + before, ids.end(), both_unknown), ids.end());
  }

 private:
  PieceModel file_;
  sentencepiece::SentencePieceProcessor library_;
  std::int32_t unknown_ = 0;
  std::optional<PieceNormalizer> normalizer_;
  std::optional<Unigram> unigram_;
  std::optional<Neighbours> neighbours_;
};

}  // namespace

Tokenizer load_sentence_pieces(const std::string& model_file) {
  const auto model = std::make_shared<const Model>(model_file);
  const auto new_encoder = [model] {
    return std::bind_front(&Model::encode, model,
                           with_word_cache(std::bind_front(&Model::encode_word, model)));
  };
  const int end = model->library().eos_id();
  return {model->library().GetPieceSize(), end < 0 ? std::nullopt : std::optional(end),
          new_encoder};
}

}  // namespace backstay::data
