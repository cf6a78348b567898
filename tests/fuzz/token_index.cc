// The input is a .idx file. Whatever it locates must lie within the .bin, and be what was asked
// for.

#include <cstdlib>

#include "runtime/train/data/index.h"
#include "tests/fuzz/target.h"

void fuzz(std::string_view input) {
  using namespace backstay::data;
  constexpr std::int64_t kBinBytes = 1 << 20;
  const Index index(backstay::bytes_of(input), kBinBytes, "input");
  const std::int64_t tokens = index.tokens_before(index.sequences());
  const std::int64_t cut = index.tokens_before(index.sequences() / 2);
  for (const Range range : {Range{0, tokens}, {cut, tokens}, {tokens / 3, tokens / 2}}) {
    if (range.size() <= 0) {
      continue;
    }
    std::int64_t found = 0;
    for (const Index::Run& run : index.locate(range)) {
      if (run.offset < 0 || run.tokens < 0 ||
          run.offset + run.tokens * index.type().bytes > kBinBytes) {
        std::abort();
      }
      found += run.tokens;
    }
    if (found != range.size()) {
      std::abort();
    }
  }
}
