#pragma once

#include "runtime/train/data/tokenizer.h"

namespace backstay::data {

// Gives what `encode_word` gives, and remembers recent words in bounded memory. Most of a corpus is
// words that came before.
Encoder with_word_cache(Encoder encode_word);

}  // namespace backstay::data
