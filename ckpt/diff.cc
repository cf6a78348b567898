#include "ckpt/diff.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "ckpt/element.h"

namespace backstay::ckpt {
namespace {

// Two checkpoints are open, and together they must take no more memory than other tools do.
constexpr std::size_t kSideBytes = kWindowBytes / 4;

void compare(DType type, Bytes left, Bytes right, Difference& difference) {
  if (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0) {
    return;
  }
  const std::size_t width = size_of(type);
  for (std::size_t index = 0; index < left.size() / width; ++index) {
    if (std::memcmp(&left[index * width], &right[index * width], width) != 0) {
      const double distance = std::abs(value_at(type, left, index) - value_at(type, right, index));
      ++difference.elements;
      if (std::isnan(distance) || distance > difference.largest) {
        difference.largest = distance;
      }
    }
  }
}

bool are_comparable(const Difference& pair) {
  return pair.left != nullptr && pair.right != nullptr && *pair.left == *pair.right;
}

}  // namespace

std::vector<Difference> diff(TensorReader& left, TensorReader& right, const Meter& meter) {
  std::map<std::pair<std::string_view, std::optional<Rank>>, Difference> pairs;
  for (const StoredTensor& stored : left.atlas().tensors()) {
    pairs[{stored.tensor.name, stored.tensor.owner}].left = &stored.tensor;
  }
  std::vector<const LogicalTensor*> comparable;
  for (const StoredTensor& stored : right.atlas().tensors()) {
    Difference& pair = pairs[{stored.tensor.name, stored.tensor.owner}];
    pair.right = &stored.tensor;
    if (are_comparable(pair)) {
      comparable.push_back(&stored.tensor);
    }
  }
  const Mapping left_window = Mapping::anonymous(kSideBytes);
  const Mapping right_window = Mapping::anonymous(kSideBytes);
  for_each_window(comparable, kSideBytes, [&](std::span<const Slice> window) {
    left.read(window, left_window.bytes());
    right.read(window, right_window.bytes());
    for (const Slice& slice : window) {
      compare(slice.tensor.dtype, left_window.bytes().subspan(slice.offset, slice.bytes()),
              right_window.bytes().subspan(slice.offset, slice.bytes()),
              pairs.at({slice.tensor.name, slice.tensor.owner}));
      meter(slice.bytes());
    }
  });
  std::vector<Difference> differences;
  for (const auto& [key, pair] : pairs) {
    if (pair.elements > 0 || !are_comparable(pair)) {
      differences.push_back(pair);
    }
  }
  return differences;
}

}  // namespace backstay::ckpt
