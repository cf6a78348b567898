#include "ckpt/tensor_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/mapping.h"

namespace backstay::ckpt {
namespace {

constexpr std::size_t kCacheBytes = 64 * kMiB;
constexpr std::size_t kMostOpenPieces = 64;

// Elements that are adjacent both in a logical tensor and in a slice of it.
struct Run {
  std::int64_t in_tensor;
  std::int64_t in_slice;
  std::int64_t count;
};

std::vector<Run> runs_of(const Slice& slice) {
  const Shape& shape = slice.tensor.shape;
  // A row is as many of the box's elements as lie together in the tensor.
  std::int64_t row = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    row *= slice.box_shape[axis];
    if (slice.box_shape[axis] != shape[axis]) {
      break;
    }
  }
  std::vector<Run> runs;
  for (std::int64_t done = 0; done < slice.count; done += runs.back().count) {
    std::int64_t in_tensor = 0;
    std::int64_t rest = slice.first + done;
    std::int64_t stride = 1;
    for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
      in_tensor += (slice.box_start[axis] + rest % slice.box_shape[axis]) * stride;
      rest /= slice.box_shape[axis];
    }
    runs.push_back(
        {in_tensor, done, std::min(row - (slice.first + done) % row, slice.count - done)});
  }
  return runs;
}

std::string describe(const LogicalTensor& tensor) {
  return fmt::format("{}[{}]", name_of(tensor.dtype), fmt::join(tensor.shape, ", "));
}

}  // namespace

struct TensorReader::StoredRun {
  std::int64_t begin;
  std::int64_t end;
  const PieceRecord* piece;
  std::uint64_t offset;
};

struct TensorReader::OpenPiece {
  const PieceRecord* piece;
  Mapping buffer;
  std::vector<std::unique_ptr<PieceSource>> copies;
  std::optional<std::size_t> chunk;
  Bytes bytes;
};

TensorReader::TensorReader(std::vector<PieceRecord> pieces, Open open, std::stop_token stop)
    : pieces_(std::move(pieces)), open_(std::move(open)), stop_(std::move(stop)) {
  for (const PieceRecord& piece : pieces_) {
    for (const Slice& slice : piece.layout->slices) {
      std::vector<Holder>& holders = holders_[slice.tensor.name];
      holders.push_back({&piece, &slice});
      if (holders.front().slice->tensor != slice.tensor) {
        throw Error("tensor {} is stored with two different shapes or types", slice.tensor.name);
      }
    }
  }
}

TensorReader::~TensorReader() = default;

std::vector<LogicalTensor> TensorReader::tensors() const {
  std::vector<LogicalTensor> tensors;
  tensors.reserve(holders_.size());
  for (const auto& [name, holders] : holders_) {
    tensors.push_back(holders.front().slice->tensor);
  }
  return tensors;
}

void TensorReader::read(const Slice& slice, MutableBytes into) {
  select(slice.tensor);
  const std::size_t width = size_of(slice.tensor.dtype);
  for (Run run : runs_of(slice)) {
    auto stored = std::ranges::upper_bound(runs_, run.in_tensor, {}, &StoredRun::end);
    for (; run.count > 0; ++stored) {
      if (stored == runs_.end() || stored->begin > run.in_tensor) {
        throw Error("the checkpoint lacks part of tensor {}", slice.tensor.name);
      }
      const std::int64_t count = std::min(run.count, stored->end - run.in_tensor);
      copy(*stored->piece, stored->offset + (run.in_tensor - stored->begin) * width,
           into.subspan(run.in_slice * width, count * width));
      run = {run.in_tensor + count, run.in_slice + count, run.count - count};
    }
  }
}

void TensorReader::select(const LogicalTensor& tensor) {
  if (selected_ != nullptr && *selected_ == tensor) {
    return;
  }
  const auto found = holders_.find(tensor.name);
  if (found == holders_.end()) {
    throw InputError("the checkpoint is of another model: it has no tensor {}", tensor.name);
  }
  const LogicalTensor& stored = found->second.front().slice->tensor;
  if (stored != tensor) {
    throw InputError("the checkpoint is of another model: its {} is {}, not {}", tensor.name,
                     describe(stored), describe(tensor));
  }
  selected_ = nullptr;
  runs_.clear();
  for (const Holder& holder : found->second) {
    for (const Run& run : runs_of(*holder.slice)) {
      runs_.push_back({run.in_tensor, run.in_tensor + run.count, holder.piece,
                       holder.slice->offset + run.in_slice * size_of(tensor.dtype)});
    }
  }
  std::ranges::sort(runs_, {}, &StoredRun::begin);
  const auto overlap = [](const StoredRun& a, const StoredRun& b) { return a.end > b.begin; };
  if (std::ranges::adjacent_find(runs_, overlap) != runs_.end()) {
    throw Error("the checkpoint holds part of tensor {} twice", tensor.name);
  }
  selected_ = &stored;
}

void TensorReader::copy(const PieceRecord& piece, std::uint64_t offset, MutableBytes into) {
  const std::size_t chunk_bytes = piece.layout->chunk_bytes;
  while (!into.empty()) {
    const Bytes from = chunk_of(piece, offset / chunk_bytes).subspan(offset % chunk_bytes);
    const std::size_t size = std::min(from.size(), into.size());
    std::copy_n(from.begin(), size, into.begin());
    into = into.subspan(size);
    offset += size;
  }
}

Bytes TensorReader::chunk_of(const PieceRecord& piece, std::size_t chunk) {
  const auto found = std::ranges::find(open_pieces_, &piece, &OpenPiece::piece);
  if (found != open_pieces_.end()) {
    open_pieces_.splice(open_pieces_.begin(), open_pieces_, found);
  } else {
    const std::size_t chunk_bytes = piece.layout->chunk_bytes;
    while (open_pieces_.size() >= std::min(kMostOpenPieces, kCacheBytes / chunk_bytes)) {
      open_pieces_.pop_back();
    }
    open_pieces_.push_front({&piece, Mapping::anonymous(chunk_bytes)});
  }
  OpenPiece& open = open_pieces_.front();
  if (open.chunk != chunk) {
    fetch(open, chunk);
  }
  return open.bytes;
}

void TensorReader::fetch(OpenPiece& open, std::size_t chunk) {
  const Layout& layout = *open.piece->layout;
  const MutableBytes bytes = open.buffer.bytes().first(
      std::min(layout.chunk_bytes, layout.bytes - chunk * layout.chunk_bytes));
  open.chunk.reset();
  std::string problem = fmt::format("rank {}'s piece is missing", open.piece->rank);
  for (std::size_t copy = 0;; ++copy) {
    try {
      open.copies.resize(std::max(open.copies.size(), copy + 1));
      if (!open.copies[copy]) {
        auto source = open_(open.piece->rank, copy);
        if (!source) {
          break;
        }
        if (*source->info().layout != layout) {
          throw Error("{} doesn't match its manifest", source->name());
        }
        open.copies[copy] = std::move(source);
      }
      const Chunks bad = open.copies[copy]->read(chunk, bytes, stop_);
      if (bad.empty()) {
        open.chunk = chunk;
        open.bytes = bytes;
        return;
      }
      problem = describe_damage(open.copies[copy]->name(), bad);
    } catch (const Error& error) {
      problem = error.what();
    }
  }
  throw Error("{}", problem);
}

}  // namespace backstay::ckpt
