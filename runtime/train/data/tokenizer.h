#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "runtime/train/data/dataset.h"

namespace backstay::data {

using Ids = std::vector<std::int32_t>;

// Appends the ids of a text, which must be valid UTF-8. For one thread at a time.
using Encoder = std::function<void(std::string_view text, Ids& ids)>;

struct Tokenizer {
  std::int64_t size = 0;
  std::optional<std::int32_t> end_of_document;
  std::function<Encoder()> new_encoder;
};

// These throw InputError, as their encoders do.
Tokenizer load_byte_pairs(const std::string& vocab_file, const std::string& merge_file);
Tokenizer load_sentence_pieces(const std::string& model_file);

}  // namespace backstay::data
