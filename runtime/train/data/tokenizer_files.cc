#include "runtime/train/data/tokenizer_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "runtime/train/data/piece_model.h"
#include "runtime/train/data/token_file.h"

namespace backstay::data {
namespace {

constexpr std::int64_t kMostIds = 1 << 24;

}  // namespace

bool names_tokenizer(const Sources& sources) {
  return !(sources.tokenizer_type.empty() || sources.tokenizer_type == "NullTokenizer") ||
         !sources.vocab_file.empty() || !sources.merge_file.empty() ||
         !sources.tokenizer_model.empty();
}

TokenizerKind tokenizer_kind(const Sources& sources) {
  const std::string& type = sources.tokenizer_type;
  if (type == "NullTokenizer" || !names_tokenizer(sources)) {
    return TokenizerKind::none;
  }
  if (type.empty() && !sources.vocab_file.empty() && !sources.tokenizer_model.empty()) {
    throw InputError("--vocab-file and --tokenizer-model name two tokenizers; give one");
  }
  if (type == "GPT2BPETokenizer" || (type.empty() && sources.tokenizer_model.empty())) {
    if (sources.vocab_file.empty()) {
      throw InputError("GPT2BPETokenizer needs --vocab-file");
    }
    return TokenizerKind::byte_pairs;
  }
  if (type.empty() || type == "SentencePieceTokenizer" || type == "GPTSentencePieceTokenizer" ||
      type == "Llama2Tokenizer") {
    if (sources.tokenizer_model.empty()) {
      throw InputError("{} needs --tokenizer-model", type);
    }
    return TokenizerKind::sentence_pieces;
  }
  throw InputError(
      "--tokenizer-type: {} is not supported; choose GPT2BPETokenizer or SentencePieceTokenizer. "
      "To train on what another has tokenized, give only its --vocab-size",
      type);
}

Vocabulary read_vocabulary(const std::string& path) try {
  const auto json = nlohmann::json::parse(text_of(map_file(path).bytes()));
  if (!json.is_object() || json.empty()) {
    throw InputError("{} is not a JSON object of tokens and their ids", path);
  }
  Vocabulary vocabulary;
  for (const auto& [token, id] : json.get_ref<const nlohmann::json::object_t&>()) {
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= kMostIds) {
      throw InputError("{} is no vocab.json: '{}' has no id from 0 to {}", path, token,
                       kMostIds - 1);
    }
    vocabulary.emplace_back(token, id.get<std::int32_t>());
  }
  return vocabulary;
} catch (const nlohmann::json::exception& error) {
  throw InputError("--vocab-file: {} is not JSON: {}", path, error.what());
} catch (const InputError& error) {
  throw InputError("--vocab-file: {}", error.what());
}

std::int64_t size_of(const Vocabulary& vocabulary) {
  return std::ranges::max_element(vocabulary, {}, &Vocabulary::value_type::second)->second + 1;
}

std::int64_t vocabulary_of(const Sources& sources) {
  switch (tokenizer_kind(sources)) {
    case TokenizerKind::byte_pairs:
      return size_of(read_vocabulary(sources.vocab_file));
    case TokenizerKind::sentence_pieces:
      return std::ssize(read_piece_model(sources.tokenizer_model).pieces);
    case TokenizerKind::none:
      break;
  }
  return 0;
}

}  // namespace backstay::data
