#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/train/data/dataset.h"

// What a tokenizer's flags and files say. These throw InputError.
namespace backstay::data {

enum class TokenizerKind { none, byte_pairs, sentence_pieces };

bool names_tokenizer(const Sources& sources);
// By --tokenizer-type, or else by which files are given.
TokenizerKind tokenizer_kind(const Sources& sources);

// The tokens of GPT-2's vocab.json, spelled as they are there, with their ids.
using Vocabulary = std::vector<std::pair<std::string, std::int32_t>>;
Vocabulary read_vocabulary(const std::string& path);
// One more than the highest id.
std::int64_t size_of(const Vocabulary& vocabulary);

}  // namespace backstay::data
