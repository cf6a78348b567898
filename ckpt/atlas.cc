#include "ckpt/atlas.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "base/checksum.h"
#include "base/error.h"
#include "ckpt/geometry.h"

namespace backstay::ckpt {
namespace {

// A series is its length; its slices' element count and box shape; the numbers that move, for its
// first slice; and what each next slice adds to them. These are rank, offset, first and box start.
struct SeriesShape {
  explicit SeriesShape(const LogicalTensor& tensor) : axes(tensor.shape.size()) {}

  static constexpr std::size_t kLength = 0;
  static constexpr std::size_t kCount = 1;
  static constexpr std::size_t kBoxShape = 2;
  std::size_t axes;
  std::size_t moving = 3 + axes;
  std::size_t origin = kBoxShape + axes;
  std::size_t step = origin + moving;
  std::size_t width = step + moving;
};

using Series = std::span<const std::int64_t>;

// Makes `slice` number `index` of the series, and returns its piece.
Rank unpack(Series series, std::int64_t index, Slice& slice) {
  const SeriesShape shape(slice.tensor);
  const auto moved = [&](std::size_t which) {
    return series[shape.origin + which] + index * series[shape.step + which];
  };
  slice.count = series[SeriesShape::kCount];
  slice.offset = moved(1);
  slice.first = moved(2);
  for (std::size_t axis = 0; axis < shape.axes; ++axis) {
    slice.box_shape[axis] = series[SeriesShape::kBoxShape + axis];
    slice.box_start[axis] = moved(3 + axis);
  }
  return Rank(moved(0));
}

bool extend(std::span<std::int64_t> last, Series single, const SeriesShape& shape) {
  const std::int64_t length = last[SeriesShape::kLength];
  if (!std::equal(&last[1], &last[shape.origin], &single[1])) {
    return false;
  }
  for (std::size_t which = 0; which < shape.moving; ++which) {
    const std::int64_t distance = single[shape.origin + which] - last[shape.origin + which];
    std::int64_t& step = last[shape.step + which];
    if (length == 1) {
      step = distance;
    } else if (distance != length * step) {
      return false;
    }
  }
  ++last[SeriesShape::kLength];
  return true;
}

void append(StoredTensor& stored, Rank rank, const Slice& slice) {
  const SeriesShape shape(stored.tensor);
  std::array<std::int64_t, 8 + 3 * kMostAxes> single{1, slice.count};
  auto* next = std::ranges::copy(slice.box_shape, &single[SeriesShape::kBoxShape]).out;
  for (const auto number : {rank.value, static_cast<std::int64_t>(slice.offset), slice.first}) {
    *next++ = number;
  }
  std::ranges::copy(slice.box_start, next);
  std::vector<std::int64_t>& all = stored.series;
  if (all.empty() || !extend(std::span(all).last(shape.width), single, shape)) {
    all.insert(all.end(), single.begin(), single.begin() + shape.width);
  }
}

// Returns how many elements the slices have in all.
std::int64_t check(const StoredTensor& stored) {
  Slice slice = whole(stored.tensor, 0);
  validate(slice, kMostElements);
  const std::int64_t most = slice.count;
  const SeriesShape shape(stored.tensor);
  std::int64_t elements = 0;
  std::int64_t slices = 0;
  for (Series rest = stored.series; !rest.empty(); rest = rest.subspan(shape.width)) {
    const std::int64_t length = rest[SeriesShape::kLength];
    const auto is_absurd = [&](std::size_t from, std::int64_t bound) {
      return std::any_of(&rest[from], rest.data() + shape.width,
                         [&](std::int64_t number) { return number > bound || number < -bound; });
    };
    if (rest.size() < shape.width || length < 1 || length > 4 * kMostRanks - slices ||
        is_absurd(0, kMostElements) || is_absurd(shape.step, 2 * kMostElements / length)) {
      throw Error("tensor {} has impossible slices", stored.tensor.name);
    }
    // What holds at both ends of a series holds between them.
    for (const std::int64_t index : {std::int64_t{0}, length - 1}) {
      unpack(rest, index, slice);
      validate(slice, kMostElements);
    }
    if (slice.count > (most - elements) / length) {
      throw Error("the pieces hold part of tensor {} twice", label_of(stored.tensor));
    }
    elements += slice.count * length;
    slices += length;
  }
  return elements;
}

auto key_of(const StoredTensor& stored) {
  return std::tie(stored.tensor.name, stored.tensor.owner);
}

}  // namespace

bool PieceSummary::describes(const Layout& layout) const {
  return bytes == layout.bytes && chunk_bytes == layout.chunk_bytes &&
         fingerprint == ckpt::fingerprint(layout);
}

bool PieceSummary::describes(const PieceInfo& piece) const {
  return describes(*piece.layout) && (!contents || contents == contents_of(piece.checksums));
}

std::uint32_t contents_of(std::span<const std::uint32_t> checksums) {
  return checksum(std::as_bytes(checksums));
}

void StoredTensor::for_each_slice(const std::function<void(Rank, const Slice&)>& visit) const {
  Slice slice = whole(tensor, 0);
  for (Series rest = series; !rest.empty(); rest = rest.subspan(SeriesShape(tensor).width)) {
    for (std::int64_t index = 0; index < rest[SeriesShape::kLength]; ++index) {
      const Rank rank = unpack(rest, index, slice);
      visit(rank, slice);
    }
  }
}

Atlas::Atlas(std::vector<PieceSummary> pieces, std::vector<StoredTensor> tensors)
    : pieces_(std::move(pieces)), tensors_(std::move(tensors)) {
  for (const PieceSummary& piece : pieces_) {
    validate(Layout{{}, piece.bytes, piece.chunk_bytes});
  }
  std::ranges::for_each(tensors_, check);
  const auto clash = [](const StoredTensor& left, const StoredTensor& right) {
    return key_of(left) >= key_of(right) ||
           (left.tensor.name == right.tensor.name && !left.tensor.owner);
  };
  if (const auto found = std::ranges::adjacent_find(tensors_, clash); found != tensors_.end()) {
    throw Error("tensor {} is listed twice, or out of order", found->tensor.name);
  }
  if (std::ranges::adjacent_find(pieces_, std::greater_equal(), &PieceSummary::rank) !=
      pieces_.end()) {
    throw Error("a piece is listed twice, or out of order");
  }
}

const PieceSummary* Atlas::piece(Rank rank) const {
  const auto found = std::ranges::lower_bound(pieces_, rank, {}, &PieceSummary::rank);
  return found != pieces_.end() && found->rank == rank ? &*found : nullptr;
}

const StoredTensor* Atlas::find(const LogicalTensor& tensor) const {
  const auto named = std::ranges::equal_range(
      tensors_, tensor.name, {},
      [](const StoredTensor& each) -> const std::string& { return each.tensor.name; });
  if (named.empty()) {
    return nullptr;
  }
  // A job of one rank has no per-rank values, and may grow or have shrunk.
  if (!named.front().tensor.owner || !tensor.owner) {
    return &named.front();
  }
  const auto own = std::ranges::lower_bound(
      named, tensor.owner, {}, [](const StoredTensor& each) { return each.tensor.owner; });
  if (own != named.end() && own->tensor.owner == tensor.owner) {
    return &*own;
  }
  return &named[tensor.owner->value % std::ssize(named)];
}

void Atlas::check_sizes() const {
  __int128 room = 0;
  for (const PieceSummary& piece : pieces_) {
    room += piece.bytes;
  }
  for (const StoredTensor& stored : tensors_) {
    const std::int64_t elements = check(stored);
    room -= elements * size_of(stored.tensor.dtype);
    if (elements != element_count(stored.tensor.shape) || room < 0) {
      throw Error("the pieces lack part of tensor {}", label_of(stored.tensor));
    }
  }
}

AtlasBuilder::Growing& AtlasBuilder::entry_for(const LogicalTensor& tensor) {
  const auto [found, added] =
      tensor.owner ? tensors_.try_emplace(label_of(tensor)) : tensors_.try_emplace(tensor.name);
  LogicalTensor& known = found->second.stored.tensor;
  if (added) {
    known = tensor;
  } else if (known != tensor) {
    throw Error("tensor {} is {} in one piece and {} in another", label_of(tensor),
                describe_type(known), describe_type(tensor));
  }
  return found->second;
}

void AtlasBuilder::add(const PieceRecord& piece) {
  const Layout& layout = *piece.layout;
  const PieceSummary summary{piece.rank,         layout.bytes,        layout.chunk_bytes,
                             piece.stored_bytes, fingerprint(layout), piece.contents};
  if (!pieces_.emplace(piece.rank, summary).second) {
    throw Error("rank {}'s piece was saved twice", piece.rank);
  }
  for (const Slice& slice : layout.slices) {
    entry_for(slice.tensor).add(piece.rank, slice);
  }
}

void AtlasBuilder::add(const Atlas& atlas) {
  for (const StoredTensor& stored : atlas.tensors()) {
    Growing& entry = entry_for(stored.tensor);
    stored.for_each_slice([&](Rank rank, const Slice& slice) {
      if (!pieces_.contains(rank)) {
        entry.add(rank, slice);
      }
    });
  }
  for (const PieceSummary& piece : atlas.pieces()) {
    pieces_.emplace(piece.rank, piece);
  }
}

void AtlasBuilder::Growing::add(Rank rank, const Slice& slice) {
  if (slice.count > 0) {
    append(stored, rank, slice);
    coverage += coverage_of(slice);
  }
}

Atlas AtlasBuilder::finish(std::int64_t ranks) && {
  std::vector<PieceSummary> pieces;
  pieces.reserve(pieces_.size());
  for (const auto& [rank, piece] : pieces_) {
    pieces.push_back(piece);
  }
  std::vector<StoredTensor> tensors;
  std::string uneven;
  for (auto& [label, entry] : tensors_) {
    uneven = entry.coverage == coverage_of(whole(entry.stored.tensor, 0)) ? uneven : label;
    tensors.push_back(std::move(entry.stored));
  }
  std::ranges::sort(tensors, {}, key_of);
  Atlas atlas(std::move(pieces), std::move(tensors));
  if (std::ssize(pieces_) == ranks) {
    atlas.check_sizes();
    if (!uneven.empty()) {
      throw Error("the pieces hold part of tensor {} twice, and lack another part", uneven);
    }
  }
  return atlas;
}

}  // namespace backstay::ckpt
