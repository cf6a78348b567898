#pragma once

#include <string>
#include <vector>

namespace backstay::data {

// What a SentencePiece model's file holds. The library tells little of this, and can't be in one
// program with Protobuf. The enums have the file's numbers.
struct PieceModel {
  enum class Kind { unigram = 1, bpe = 2 };

  struct Piece {
    enum class Type { normal = 1, user_defined = 4, unused = 5 };

    std::string text;
    float score = 0;
    Type type = Type::normal;
  };

  // By id.
  std::vector<Piece> pieces;
  Kind kind = Kind::unigram;
  bool falls_back_to_bytes = false;

  // How text is normalized.
  std::string rules;
  bool adds_space = true;
  bool space_is_suffix = false;
  bool removes_extra_spaces = true;
  bool escapes_spaces = true;

  // The file of the same model, but for text that is normalized already.
  std::string without_normalizer;
};

// Throws InputError.
PieceModel read_piece_model(const std::string& path);

}  // namespace backstay::data
