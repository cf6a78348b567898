// GPT-2's tokenizer: a pattern cuts text into words, and each word's bytes are merged pair by pair.

#define PCRE2_CODE_UNIT_WIDTH 8
#include <absl/container/flat_hash_map.h>
#include <pcre2.h>

#include <array>
#include <queue>

#include "base/error.h"
#include "runtime/train/data/lines.h"
#include "runtime/train/data/token_file.h"
#include "runtime/train/data/tokenizer_files.h"
#include "runtime/train/data/word_cache.h"

namespace backstay::data {
namespace {

constexpr std::string_view kEndOfText = "<|endoftext|>";
// PCRE2's \s has U+180E, which Unicode no longer counts as white space.
constexpr std::string_view kWordPattern =
    R"('(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\p{WSpace}\p{L}\p{N}]+))"
    R"(|\p{WSpace}+(?!\P{WSpace})|\p{WSpace}+)";
constexpr std::int32_t kNone = -1;

// How the files spell each byte: as the Latin-1 character if that is visible, and else as the next
// character from U+0100 on.
std::array<std::string, 256> byte_spellings() {
  std::array<std::string, 256> spellings;
  int spare = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    const int point = visible ? byte : spare++;
    spellings[byte] = point < 0x80 ? std::string{static_cast<char>(point)}
                                   : std::string{static_cast<char>(0xc0 | point >> 6),
                                                 static_cast<char>(0x80 | (point & 0x3f))};
  }
  return spellings;
}

class Model {
 public:
  Model(const Vocabulary& vocabulary, const std::string& merge_file) {
    const Spellings ids(vocabulary.begin(), vocabulary.end());
    std::ranges::transform(byte_spellings(), byte_ids_.begin(),
                           [&](const std::string& spelling) { return id_in(ids, spelling); });
    if (const std::int32_t id = id_in(ids, std::string(kEndOfText)); id != kNone) {
      end_of_text = id;
    }
    try {
      read_merges(merge_file, ids);
    } catch (const InputError& error) {
      throw InputError("--merge-file: {}", error.what());
    }
    int error = 0;
    PCRE2_SIZE where = 0;
    pattern.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(kWordPattern.data()),
                                kWordPattern.size(), PCRE2_UTF | PCRE2_ANCHORED, &error, &where,
                                nullptr));
    if (!pattern) {
      throw Error("PCRE2 refuses GPT-2's pattern with error {}; it must be 10.40 or later", error);
    }
    // Where this fails, matching is only slower.
    pcre2_jit_compile(pattern.get(), PCRE2_JIT_COMPLETE);
  }

  // The earliest merge goes first, and from the left. A queue keeps long words from taking
  // quadratic time.
  void encode_word(std::string_view word, Ids& ids) const {
    std::vector<Symbol> symbols = symbols_of(word);
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
    const auto consider = [&](std::int32_t left) {
      if (const Merge* merge = merge_at(symbols, left)) {
        queue.emplace(merge->line, left);
      }
    };
    for (std::int32_t left = 0; left < std::ssize(symbols); ++left) {
      consider(left);
    }
    while (!queue.empty()) {
      const auto [line, left] = queue.top();
      queue.pop();
      if (const Merge* merge = merge_at(symbols, left); merge != nullptr && merge->line == line) {
        Symbol& right = symbols[symbols[left].next];
        symbols[left].id = merge->id;
        symbols[left].next = std::exchange(right.next, kNone);
        if (symbols[left].next != kNone) {
          symbols[symbols[left].next].previous = left;
        }
        consider(symbols[left].previous);
        consider(left);
      }
    }
    for (std::int32_t at = 0; at != kNone; at = symbols[at].next) {
      ids.push_back(symbols[at].id);
    }
  }

  std::optional<std::int32_t> end_of_text;
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> pattern{nullptr, pcre2_code_free};

 private:
  using Spellings = absl::flat_hash_map<std::string, std::int32_t>;
  // A merge's line, and the symbol on its left.
  using Candidate = std::pair<std::int32_t, std::int32_t>;

  struct Merge {
    std::int32_t line;
    std::int32_t id;
  };

  struct Symbol {
    std::int32_t id;
    std::int32_t previous;
    std::int32_t next;
  };

  static std::int32_t id_in(const Spellings& ids, const std::string& token) {
    const auto found = ids.find(token);
    return found == ids.end() ? kNone : found->second;
  }

  void read_merges(const std::string& path, const Spellings& ids) {
    const Mapping file = map_file(path);
    std::string_view text = text_of(file.bytes());
    for (std::int32_t number = 1; !text.empty(); ++number) {
      const std::string_view line = take_line(text);
      if (is_blank(line) || line.starts_with("#version")) {
        continue;
      }
      const std::size_t space = line.find(' ');
      const std::string left(line.substr(0, space));
      const std::string right(line.substr(space + 1, line.find_last_not_of(" \t") - space));
      const std::array found = {id_in(ids, left), id_in(ids, right), id_in(ids, left + right)};
      if (space == std::string_view::npos || std::ranges::count(found, kNone) > 0) {
        throw InputError("{}, line {}: not two tokens of --vocab-file that join into a third", path,
                         number);
      }
      merges_[{found[0], found[1]}] = {number, found[2]};
    }
    if (merges_.empty()) {
      throw InputError("{} has no merges", path);
    }
  }

  std::vector<Symbol> symbols_of(std::string_view word) const {
    std::vector<Symbol> symbols;
    symbols.reserve(word.size());
    for (const unsigned char byte : word) {
      if (byte_ids_[byte] == kNone) {
        throw InputError("--vocab-file has no token for the byte {:#04x}", byte);
      }
      const auto at = static_cast<std::int32_t>(symbols.size());
      symbols.push_back({byte_ids_[byte], at - 1, at + 1});
    }
    symbols.back().next = kNone;
    return symbols;
  }

  const Merge* merge_at(const std::vector<Symbol>& symbols, std::int32_t left) const {
    if (left == kNone || symbols[left].next == kNone) {
      return nullptr;
    }
    const auto found = merges_.find({symbols[left].id, symbols[symbols[left].next].id});
    return found == merges_.end() ? nullptr : &found->second;
  }

  std::array<std::int32_t, 256> byte_ids_{};
  absl::flat_hash_map<std::pair<std::int32_t, std::int32_t>, Merge> merges_;
};

class BytePairEncoder {
 public:
  explicit BytePairEncoder(const std::shared_ptr<const Model>& model)
      : model_(model),
        match_(pcre2_match_data_create(1, nullptr), pcre2_match_data_free),
        encode_word_(with_word_cache(std::bind_front(&Model::encode_word, model))) {}

  void operator()(std::string_view text, Ids& ids) {
    for (std::size_t end = 0;
         model_->end_of_text && (end = text.find(kEndOfText)) != std::string_view::npos;) {
      encode_words(text.substr(0, end), ids);
      ids.push_back(*model_->end_of_text);
      text.remove_prefix(end + kEndOfText.size());
    }
    encode_words(text, ids);
  }

 private:
  void encode_words(std::string_view text, Ids& ids) {
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match_.get());
    for (; !text.empty(); text.remove_prefix(bounds[1])) {
      const int result =
          pcre2_match(model_->pattern.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                      0, PCRE2_NO_UTF_CHECK, match_.get(), nullptr);
      if (result < 0) {
        throw Error("cannot cut a text into words: PCRE2 gave error {}", result);
      }
      encode_word_(text.substr(0, bounds[1]), ids);
    }
  }

  std::shared_ptr<const Model> model_;
  std::shared_ptr<pcre2_match_data> match_;
  Encoder encode_word_;
};

}  // namespace

Tokenizer load_byte_pairs(const std::string& vocab_file, const std::string& merge_file) {
  if (merge_file.empty()) {
    throw InputError("GPT2BPETokenizer needs --merge-file");
  }
  const Vocabulary vocabulary = read_vocabulary(vocab_file);
  const auto model = std::make_shared<const Model>(vocabulary, merge_file);
  return {size_of(vocabulary), model->end_of_text, [model] { return BytePairEncoder(model); }};
}

}  // namespace backstay::data
