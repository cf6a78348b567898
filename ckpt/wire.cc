#include "ckpt/wire.h"

#include <algorithm>
#include <climits>
#include <unordered_map>

#include "base/error.h"

namespace backstay::ckpt {
namespace {

using Tensors = google::protobuf::RepeatedPtrField<proto::Tensor>;

constexpr std::int64_t kMostRanks = 1 << 20;

template <class Numbers>
Shape shape_of(const Numbers& numbers) {
  return {numbers.begin(), numbers.end()};
}

// Lists each logical tensor once, however many slices refer to it.
class TensorTable {
 public:
  explicit TensorTable(Tensors& tensors) : tensors_(tensors) {}

  int index_of(const LogicalTensor& tensor) {
    const auto [entry, added] = indexes_.try_emplace(tensor.name, tensors_.size());
    if (added) {
      proto::Tensor& out = *tensors_.Add();
      out.set_name(tensor.name);
      out.set_dtype(static_cast<std::uint32_t>(tensor.dtype));
      out.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
    }
    const proto::Tensor& listed = tensors_[entry->second];
    if (listed.dtype() != static_cast<std::uint32_t>(tensor.dtype) ||
        !std::ranges::equal(listed.shape(), tensor.shape)) {
      throw Error("tensor {} is declared with two different shapes or types", tensor.name);
    }
    return entry->second;
  }

 private:
  Tensors& tensors_;
  std::unordered_map<std::string, int> indexes_;
};

void write_piece(Rank rank, const Layout& layout, TensorTable& table, proto::Piece& piece) {
  piece.set_rank(rank.value);
  piece.set_bytes(layout.bytes);
  piece.set_chunk_bytes(layout.chunk_bytes);
  for (const Slice& slice : layout.slices) {
    proto::Slice& out = *piece.add_slices();
    out.set_tensor(table.index_of(slice.tensor));
    if (slice.box_shape != slice.tensor.shape) {
      out.mutable_box_start()->Assign(slice.box_start.begin(), slice.box_start.end());
      out.mutable_box_shape()->Assign(slice.box_shape.begin(), slice.box_shape.end());
    }
    out.set_first(slice.first);
    out.set_count(slice.count);
    out.set_offset(slice.offset);
  }
}

Slice read_slice(const proto::Slice& in, const Tensors& tensors) {
  if (in.tensor() >= static_cast<std::uint32_t>(tensors.size())) {
    throw Error("a slice belongs to no tensor");
  }
  const proto::Tensor& tensor = tensors[static_cast<int>(in.tensor())];
  const auto dtype = static_cast<DType>(std::min<std::uint32_t>(tensor.dtype(), UINT8_MAX));
  Slice slice = whole({tensor.name(), dtype, shape_of(tensor.shape())}, in.offset());
  if (!in.box_shape().empty()) {
    slice.box_start = shape_of(in.box_start());
    slice.box_shape = shape_of(in.box_shape());
  }
  slice.first = in.first();
  slice.count = in.count();
  return slice;
}

std::shared_ptr<const Layout> read_layout(const proto::Piece& piece, const Tensors& tensors) {
  auto layout = std::make_shared<Layout>(Layout{{}, piece.bytes(), piece.chunk_bytes()});
  layout->slices.reserve(piece.slices_size());
  for (const proto::Slice& slice : piece.slices()) {
    layout->slices.push_back(read_slice(slice, tensors));
  }
  validate(*layout);
  return layout;
}

Rank read_rank(std::int64_t rank, std::int64_t ranks) {
  if (rank < 0 || rank >= ranks || ranks > kMostRanks) {
    throw Error("there can be no rank {} of {}", rank, ranks);
  }
  return Rank(rank);
}

}  // namespace

proto::CheckpointId to_proto(CheckpointId id) {
  proto::CheckpointId out;
  out.set_generation(id.generation.value);
  out.set_step(id.step.value);
  return out;
}

CheckpointId from_proto(const proto::CheckpointId& id) {
  return {Generation(id.generation()), Step(id.step())};
}

proto::Lineage to_proto(const Lineage& lineage) {
  proto::Lineage out;
  out.set_generation(lineage.generation.value);
  for (const CheckpointId ancestor : lineage.ancestors) {
    *out.add_ancestors() = to_proto(ancestor);
  }
  return out;
}

Lineage from_proto(const proto::Lineage& lineage) {
  Lineage out{Generation(lineage.generation()), {}};
  for (const proto::CheckpointId& ancestor : lineage.ancestors()) {
    out.ancestors.push_back(from_proto(ancestor));
  }
  return out;
}

proto::ManifestHead to_proto(const ManifestHead& head) {
  proto::ManifestHead out;
  *out.mutable_checkpoint() = to_proto(head.checkpoint);
  *out.mutable_lineage() = to_proto(head.lineage);
  out.set_ranks(head.ranks);
  for (const Rank rank : head.ranks_here) {
    out.add_ranks_here(rank.value);
  }
  out.set_unix_time(head.unix_time);
  out.set_bytes(head.bytes);
  out.set_stored_bytes(head.stored_bytes);
  out.mutable_identity()->insert(head.recipe.identity.begin(), head.recipe.identity.end());
  out.mutable_settings()->insert(head.recipe.settings.begin(), head.recipe.settings.end());
  return out;
}

ManifestHead from_proto(const proto::ManifestHead& head) {
  ManifestHead out{from_proto(head.checkpoint()), from_proto(head.lineage()), head.ranks()};
  read_rank(0, head.ranks());
  for (const std::int64_t rank : head.ranks_here()) {
    out.ranks_here.push_back(read_rank(rank, head.ranks()));
  }
  out.unix_time = head.unix_time();
  out.bytes = head.bytes();
  out.stored_bytes = head.stored_bytes();
  out.recipe.identity.insert(head.identity().begin(), head.identity().end());
  out.recipe.settings.insert(head.settings().begin(), head.settings().end());
  return out;
}

proto::ManifestBody to_proto(const std::vector<PieceRecord>& pieces) {
  proto::ManifestBody body;
  TensorTable table(*body.mutable_tensors());
  for (const PieceRecord& record : pieces) {
    proto::Piece& piece = *body.add_pieces();
    write_piece(record.rank, *record.layout, table, piece);
    piece.set_stored_bytes(record.stored_bytes);
  }
  return body;
}

std::vector<PieceRecord> from_proto(const proto::ManifestBody& body) {
  std::vector<PieceRecord> pieces;
  for (const proto::Piece& piece : body.pieces()) {
    pieces.push_back({read_rank(piece.rank(), kMostRanks), read_layout(piece, body.tensors()),
                      piece.stored_bytes()});
  }
  return pieces;
}

proto::PieceIndex to_proto(const PieceInfo& info) {
  proto::PieceIndex index;
  *index.mutable_checkpoint() = to_proto(info.checkpoint);
  index.set_ranks(info.ranks);
  TensorTable table(*index.mutable_tensors());
  write_piece(info.rank, *info.layout, table, *index.mutable_piece());
  index.mutable_checksums()->Assign(info.checksums.begin(), info.checksums.end());
  return index;
}

PieceInfo from_proto(const proto::PieceIndex& index) {
  PieceInfo info{from_proto(index.checkpoint()),
                 read_rank(index.piece().rank(), index.ranks()),
                 index.ranks(),
                 read_layout(index.piece(), index.tensors()),
                 {index.checksums().begin(), index.checksums().end()}};
  if (info.checksums.size() != info.layout->chunks()) {
    throw Error("a piece has {} chunks but {} checksums", info.layout->chunks(),
                info.checksums.size());
  }
  return info;
}

void parse(std::string_view bytes, google::protobuf::MessageLite& message, std::string_view name) {
  if (bytes.size() > INT_MAX ||
      !message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    throw Error("{} is damaged: its description can't be parsed", name);
  }
}

}  // namespace backstay::ckpt
