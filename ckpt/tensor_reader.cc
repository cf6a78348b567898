#include "ckpt/tensor_reader.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "ckpt/copies.h"
#include "ckpt/geometry.h"

namespace backstay::ckpt {
namespace {

constexpr std::size_t kMostOpenPieces = 64;
// An open piece holds its layout, so these bound the memory too.
constexpr std::size_t kMostOpenSlices = 50'000;
constexpr std::size_t kMostSlicesInWindow = 16'384;

const StoredTensor& find(const Atlas& atlas, const LogicalTensor& tensor) {
  const StoredTensor* stored = atlas.find(tensor);
  if (stored == nullptr) {
    throw InputError("the checkpoint is of another model: it has no tensor {}", label_of(tensor));
  }
  if (stored->tensor.dtype != tensor.dtype || stored->tensor.shape != tensor.shape) {
    throw InputError("the checkpoint is of another model: its {} is {}, not {}", label_of(tensor),
                     describe_type(stored->tensor), describe_type(tensor));
  }
  return *stored;
}

}  // namespace

// What one stored slice gives to one wanted slice.
struct TensorReader::Move {
  Slice from;
  const Slice* to;

  // Visits the byte ranges that it takes from [begin, end) of the piece, with their destinations.
  template <class Visit>
  void for_each_range(std::uint64_t begin, std::uint64_t end, Visit visit) const {
    const std::size_t width = size_of(from.tensor.dtype);
    const std::uint64_t skipped = (std::max(begin, from.offset) - from.offset) / width;
    Slice rest = from;
    rest.first += skipped;
    rest.count -= skipped;
    for_each_shared_run(rest, *to, [&](const SharedRun& run) {
      const std::uint64_t source = from.offset + (skipped + run.in_left) * width;
      const std::uint64_t low = std::max(source, begin);
      const std::uint64_t high = std::min(source + run.count * width, end);
      if (low < high) {
        visit(low, high, to->offset + run.in_right * width + (low - source));
      }
      return high < end;
    });
  }
  std::uint64_t end() const { return from.offset + from.bytes(); }
};

TensorReader::TensorReader(std::shared_ptr<const Atlas> atlas, Open open, std::stop_token stop)
    : atlas_(std::move(atlas)),
      open_(std::move(open)),
      stop_(std::move(stop)),
      buffer_(Mapping::anonymous(kLargestChunk)) {}

TensorReader::TensorReader(Store& store, CheckpointId id, std::stop_token stop)
    : TensorReader(
          read_manifest(store, id).atlas,
          [&store, id](const PieceSummary& piece) { return open_copies({&store}, id, piece); },
          std::move(stop)) {}

void TensorReader::read(std::span<const Slice> slices, MutableBytes into) {
  std::map<Rank, std::vector<Move>> moves;
  for (const Slice& wanted : slices) {
    std::int64_t found = 0;
    find(*atlas_, wanted.tensor).for_each_slice([&](Rank rank, const Slice& stored) {
      const std::int64_t count = count_shared(stored, wanted);
      if (count > 0) {
        moves[rank].push_back({stored, &wanted});
      }
      found += count;
    });
    if (found != wanted.count) {
      throw Error("the checkpoint lacks part of tensor {}", label_of(wanted.tensor));
    }
  }
  for (auto& [rank, from_piece] : moves) {
    read_piece(rank, from_piece, into);
  }
}

void TensorReader::read_piece(Rank rank, std::vector<Move>& moves, MutableBytes into) {
  const PieceSummary* piece = atlas_->piece(rank);
  if (piece == nullptr) {
    throw Error("the checkpoint's manifest is damaged: it has no piece of rank {}", rank);
  }
  PieceSource& source = source_of(*piece);
  const std::size_t chunk_bytes = piece->chunk_bytes;
  std::vector<bool> needed(divide_up(piece->bytes, chunk_bytes));
  for (const Move& move : moves) {
    validate(move.from, piece->bytes);
    move.for_each_range(0, piece->bytes, [&](std::uint64_t low, std::uint64_t high, auto) {
      std::fill(needed.begin() + low / chunk_bytes, needed.begin() + divide_up(high, chunk_bytes),
                true);
    });
  }
  std::ranges::sort(moves, {}, [](const Move& move) { return move.from.offset; });
  auto pending = moves.begin();
  for (auto run = needed.begin(); (run = std::find(run, needed.end(), true)) != needed.end();) {
    const std::size_t first_chunk = run - needed.begin();
    const auto most = std::min<std::size_t>(kLargestChunk / chunk_bytes, needed.end() - run);
    run = std::find(run, run + most, false);
    const std::uint64_t begin = first_chunk * chunk_bytes;
    const std::uint64_t end = std::min(piece->bytes, (run - needed.begin()) * chunk_bytes);
    const MutableBytes bytes = buffer_.bytes().first(end - begin);
    if (const Chunks bad = source.read(first_chunk, bytes, stop_); !bad.empty()) {
      throw Error("{}", describe_damage(source.name(), bad));
    }
    pending = std::find_if(pending, moves.end(), [&](const Move& m) { return m.end() > begin; });
    for (auto move = pending; move != moves.end() && move->from.offset < end; ++move) {
      move->for_each_range(begin, end, [&](std::uint64_t low, std::uint64_t high, auto to) {
        std::copy_n(&bytes[low - begin], high - low, &into[to]);
      });
    }
  }
}

PieceSource& TensorReader::source_of(const PieceSummary& piece) {
  const auto found = std::ranges::find(sources_, piece.rank,
                                       [](const auto& source) { return source->info().rank; });
  if (found != sources_.end()) {
    sources_.splice(sources_.begin(), sources_, found);
    return *sources_.front();
  }
  std::size_t pieces = 0;
  std::size_t slices = 0;
  sources_.remove_if([&](const auto& source) {
    slices += source->info().layout->slices.size();
    return ++pieces >= kMostOpenPieces || slices > kMostOpenSlices;
  });
  return *sources_.emplace_front(open_(piece));
}

void for_each_window(std::span<const LogicalTensor* const> tensors, std::size_t window_bytes,
                     const std::function<void(std::span<const Slice>)>& visit) {
  std::vector<Slice> window;
  std::size_t used = 0;
  for (const LogicalTensor* tensor : tensors) {
    const std::size_t width = size_of(tensor->dtype);
    Slice part = whole(*tensor, 0);
    const std::int64_t total = part.count;
    do {
      if (used + width > window_bytes || window.size() == kMostSlicesInWindow) {
        visit(window);
        window.clear();
        used = 0;
      }
      part.offset = used;
      part.count = std::min<std::int64_t>((window_bytes - used) / width, total - part.first);
      window.push_back(part);
      used += part.bytes();
      part.first += part.count;
    } while (part.first < total);
  }
  visit(window);
}

void stream(TensorReader& reader, std::span<const LogicalTensor* const> tensors,
            const std::function<void(const Slice&, Bytes)>& visit) {
  const Mapping buffer = Mapping::anonymous(kWindowBytes);
  for_each_window(tensors, kWindowBytes, [&](std::span<const Slice> window) {
    reader.read(window, buffer.bytes());
    for (const Slice& slice : window) {
      visit(slice, buffer.bytes().subspan(slice.offset, slice.bytes()));
    }
  });
}

}  // namespace backstay::ckpt
