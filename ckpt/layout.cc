#include "ckpt/layout.h"

#include "base/error.h"

namespace backstay::ckpt {
namespace {

// Far beyond any real tensor or piece, and far enough from overflow to compute freely.
constexpr std::int64_t kMostElements = std::int64_t{1} << 48;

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

void validate(const Slice& slice, std::uint64_t piece_bytes) {
  const std::string& name = slice.tensor.name;
  if (size_of(slice.tensor.dtype) == 0) {
    throw Error("tensor {} has an unknown element type", name);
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

}  // namespace

std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t length : shape) {
    if (length < 0 || (count > 0 && length > kMostElements / count)) {
      throw Error("a tensor has an impossible dimension of {}", length);
    }
    count *= length;
  }
  return count;
}

Slice whole(const LogicalTensor& tensor, std::uint64_t offset) {
  return {tensor, Shape(tensor.shape.size()), tensor.shape, 0, element_count(tensor.shape), offset};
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

}  // namespace backstay::ckpt
