#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"

namespace backstay::ckpt {

using Shape = std::vector<std::int64_t>;

// A tensor as the model means it: whole, unpadded and unfused, whatever the parallel layout.
struct LogicalTensor {
  std::string name;
  DType dtype = DType::f32;
  Shape shape;

  bool operator==(const LogicalTensor&) const = default;
};

// Part of a logical tensor: a box, and a range of the box's elements in row-major order.
struct Slice {
  LogicalTensor tensor;
  Shape box_start;
  Shape box_shape;
  std::int64_t first = 0;
  std::int64_t count = 0;
  // Where the elements lie, packed, in the piece. In bytes.
  std::uint64_t offset = 0;

  std::uint64_t bytes() const { return count * size_of(tensor.dtype); }
  bool operator==(const Slice&) const = default;
};

// What one rank's piece of a checkpoint holds. Bytes that no slice covers are padding: they are
// checksummed and stored, but a checkpoint loaded at another layout has zeros there.
struct Layout {
  std::vector<Slice> slices;
  // A multiple of kBlockBytes.
  std::uint64_t bytes = 0;
  // Each run of this many bytes has its own checksum; the last may be shorter. A multiple of
  // kBlockBytes, up to kLargestChunk.
  std::uint64_t chunk_bytes = kMiB;

  std::size_t chunks() const { return divide_up(bytes, chunk_bytes); }
  bool operator==(const Layout&) const = default;
};

constexpr std::uint64_t kLargestChunk = 16 * kMiB;

std::int64_t element_count(const Shape& shape);

// All of `tensor`, at `offset` in a piece.
Slice whole(const LogicalTensor& tensor, std::uint64_t offset);

// Throws unless every slice lies inside its tensor and inside the piece.
void validate(const Layout& layout);

}  // namespace backstay::ckpt
