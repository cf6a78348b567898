#pragma once

#include <cstdint>
#include <vector>

namespace backstay::data {

struct Range {
  std::int64_t size() const { return end - begin; }

  std::int64_t begin = 0;
  std::int64_t end = 0;
};

// All of 0 to `count` if `places` ranges of `each` would cover it. Else that many, at least two,
// evenly spread from the very start to the very end.
inline std::vector<Range> spread(std::int64_t count, std::int64_t places, std::int64_t each) {
  if (count <= places * each) {
    return {{0, count}};
  }
  std::vector<Range> ranges;
  for (std::int64_t place = 0; place < places; ++place) {
    const std::int64_t begin = (count - each) * place / (places - 1);
    ranges.push_back({begin, begin + each});
  }
  return ranges;
}

}  // namespace backstay::data
