#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"
#include "base/ids.h"

namespace backstay::ckpt {

using Shape = std::vector<std::int64_t>;

// A tensor as the model means it: whole, unpadded and unfused, whatever the parallel layout.
struct LogicalTensor {
  std::string name;
  DType dtype = DType::f32;
  Shape shape;
  // Set for a per-rank value, such as a random state, of which each rank has its own under one
  // name. These are outside the digest. A rank that saved none loads number `owner` mod n of the n
  // that were saved.
  std::optional<Rank> owner;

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
  // The names of the tensors of all ranks together, if the program knows them. A checkpoint with
  // any other tensor is then refused. They are neither stored nor compared.
  std::vector<std::string> model;
  // Starts of names. A checkpoint with no tensor that starts so gives zeros for them, and one with
  // such tensors suits a model that has none. Neither stored nor compared either.
  std::vector<std::string> optional;

  std::size_t chunks() const { return divide_up(bytes, chunk_bytes); }
  bool operator==(const Layout& other) const {
    return slices == other.slices && bytes == other.bytes && chunk_bytes == other.chunk_bytes;
  }
};

// The per-rank bytes that hold a program's plain values, and say how many of them are in use. It is
// the one tensor that may be loaded at another length.
constexpr const char* kValuesName = "backstay.values";

constexpr std::uint64_t kLargestChunk = 16 * kMiB;
// Far beyond any real tensor or piece, and far enough from overflow to compute freely.
constexpr std::int64_t kMostElements = std::int64_t{1} << 48;
constexpr std::size_t kMostAxes = 16;
constexpr std::size_t kLongestName = kKiB;
constexpr std::int64_t kMostRanks = 1 << 20;

std::int64_t element_count(const Shape& shape);

// All of `tensor`, at `offset` in a piece.
Slice whole(const LogicalTensor& tensor, std::uint64_t offset);

// "f32[4, 8]"
std::string describe_type(const LogicalTensor& tensor);
// Its name, with "@rank-3" for a per-rank value.
std::string label_of(const LogicalTensor& tensor);

// These throw unless every slice lies inside its tensor and inside the piece.
void validate(const Slice& slice, std::uint64_t piece_bytes);
void validate(const Layout& layout);

// Tells layouts apart, so that a manifest needn't repeat them.
std::uint32_t fingerprint(const Layout& layout);

}  // namespace backstay::ckpt
