#include "runtime/train/data/word_cache.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

namespace backstay::data {
namespace {

constexpr std::size_t kLongestWord = 64;
// Just below where the table would double.
constexpr std::size_t kMostWords = 450'000;

using Words = absl::flat_hash_map<std::string, absl::InlinedVector<std::int32_t, 4>>;

}  // namespace

Encoder with_word_cache(Encoder encode_word) {
  return
      [encode = std::move(encode_word), words = Words()](std::string_view word, Ids& ids) mutable {
        if (const auto known = words.find(absl::string_view(word.data(), word.size()));
            known != words.end()) {
          std::ranges::copy(known->second, std::back_inserter(ids));
          return;
        }
        const auto before = std::ssize(ids);
        encode(word, ids);
        if (word.size() <= kLongestWord) {
          if (words.size() == kMostWords) {
            words.clear();
          }
          words.try_emplace(std::string(word), ids.begin() + before, ids.end());
        }
      };
}

}  // namespace backstay::data
