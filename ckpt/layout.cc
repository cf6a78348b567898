#include "ckpt/layout.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/error.h"

namespace backstay::ckpt {
namespace {

bool box_fits(const Slice& slice) {
  const Shape& shape = slice.tensor.shape;
  if (slice.box_start.size() != shape.size() || slice.box_shape.size() != shape.size()) {
    return false;
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t start = slice.box_start[axis];
    const std::int64_t length = slice.box_shape[axis];
    if (start < 0 || length < 0 || length > shape[axis] - start) {
      return false;
    }
  }
  return true;
}

}  // namespace

void validate(const Slice& slice, std::uint64_t piece_bytes) {
  const std::string& name = slice.tensor.name;
  if (name.size() > kLongestName) {
    throw Error("a tensor's name has {} bytes, and the limit is {}", name.size(), kLongestName);
  }
  if (size_of(slice.tensor.dtype) == 0) {
    throw Error("tensor {} has an unknown element type", name);
  }
  if (const auto owner = slice.tensor.owner;
      owner && (owner < Rank(0) || owner >= Rank(kMostRanks))) {
    throw Error("tensor {} can't belong to rank {}", name, *owner);
  }
  element_count(slice.tensor.shape);
  if (!box_fits(slice) || slice.first < 0 || slice.count < 0 ||
      slice.count > element_count(slice.box_shape) - slice.first) {
    throw Error("a slice of tensor {} lies outside the tensor", name);
  }
  if (slice.offset > piece_bytes || slice.bytes() > piece_bytes - slice.offset) {
    throw Error("a slice of tensor {} lies outside its piece", name);
  }
}

std::int64_t element_count(const Shape& shape) {
  if (shape.size() > kMostAxes) {
    throw Error("a tensor has {} dimensions, and the limit is {}", shape.size(), kMostAxes);
  }
  std::int64_t count = 1;
  std::int64_t without_zeros = 1;
  for (const std::int64_t length : shape) {
    if (length < 0 || length > kMostElements / without_zeros) {
      throw Error("a tensor has an impossible dimension of {}", length);
    }
    without_zeros *= std::max<std::int64_t>(length, 1);
    count *= length;
  }
  return count;
}

Slice whole(const LogicalTensor& tensor, std::uint64_t offset) {
  return {tensor, Shape(tensor.shape.size()), tensor.shape, 0, element_count(tensor.shape), offset};
}

std::string describe_type(const LogicalTensor& tensor) {
  return fmt::format("{}[{}]", name_of(tensor.dtype), fmt::join(tensor.shape, ", "));
}

std::string label_of(const LogicalTensor& tensor) {
  return tensor.owner ? fmt::format("{}@rank-{}", tensor.name, *tensor.owner) : tensor.name;
}

void validate(const Layout& layout) {
  if (layout.bytes % kBlockBytes != 0 || layout.bytes > kMostElements) {
    throw Error("a piece can't have {} bytes", layout.bytes);
  }
  if (layout.chunk_bytes == 0 || layout.chunk_bytes % kBlockBytes != 0 ||
      layout.chunk_bytes > kLargestChunk) {
    throw Error("a chunk can't have {} bytes", layout.chunk_bytes);
  }
  for (const Slice& slice : layout.slices) {
    validate(slice, layout.bytes);
  }
}

std::uint32_t fingerprint(const Layout& layout) {
  std::uint32_t sum = 0;
  std::vector<std::int64_t> numbers;
  for (const Slice& slice : layout.slices) {
    const LogicalTensor& tensor = slice.tensor;
    numbers = {static_cast<std::int64_t>(tensor.dtype), tensor.owner.value_or(Rank(-1)).value,
               slice.first, slice.count, static_cast<std::int64_t>(slice.offset)};
    for (const Shape* each : {&tensor.shape, &slice.box_start, &slice.box_shape}) {
      numbers.insert(numbers.end(), each->begin(), each->end());
    }
    sum = checksum(std::as_bytes(std::span(numbers)), checksum(bytes_of(tensor.name), sum));
  }
  return sum;
}

}  // namespace backstay::ckpt
