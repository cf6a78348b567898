#include "ckpt/wire.h"

#include <algorithm>
#include <climits>
#include <unordered_map>

#include "base/error.h"
#include "ckpt/atlas.h"

namespace backstay::ckpt {
namespace {

using Tensors = google::protobuf::RepeatedPtrField<proto::Tensor>;

template <class Numbers>
Shape shape_of(const Numbers& numbers) {
  return {numbers.begin(), numbers.end()};
}

Rank read_rank(std::int64_t rank, std::int64_t ranks) {
  if (rank < 0 || rank >= ranks || ranks > kMostRanks) {
    throw Error("there can be no rank {} of {}", rank, ranks);
  }
  return Rank(rank);
}

void write_tensor(const LogicalTensor& tensor, proto::Tensor& out) {
  out.set_name(tensor.name);
  out.set_dtype(static_cast<std::uint32_t>(tensor.dtype));
  out.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
  if (tensor.owner) {
    out.set_owner(tensor.owner->value);
  }
}

LogicalTensor read_tensor(const proto::Tensor& in) {
  const auto dtype = static_cast<DType>(std::min<std::uint32_t>(in.dtype(), UINT8_MAX));
  return {in.name(), dtype, shape_of(in.shape()),
          in.has_owner() ? std::optional(read_rank(in.owner(), kMostRanks)) : std::nullopt};
}

void write_contents(std::optional<std::uint32_t> contents, auto& piece) {
  if (contents) {
    piece.set_contents(*contents);
  }
}

std::optional<std::uint32_t> read_contents(const auto& piece) {
  return piece.has_contents() ? std::optional(piece.contents()) : std::nullopt;
}

// Lists each logical tensor once, however many slices refer to it.
class TensorTable {
 public:
  explicit TensorTable(Tensors& tensors) : tensors_(tensors) {}

  int index_of(const LogicalTensor& tensor) {
    const auto [entry, added] = indexes_.try_emplace(label_of(tensor), tensors_.size());
    if (added) {
      write_tensor(tensor, *tensors_.Add());
    } else if (read_tensor(tensors_[entry->second]) != tensor) {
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
  Slice slice = whole(read_tensor(tensors[static_cast<int>(in.tensor())]), in.offset());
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
    // One by one, since each has a copy of a name that may be absurdly long.
    validate(layout->slices.emplace_back(read_slice(slice, tensors)), layout->bytes);
  }
  validate(*layout);
  return layout;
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
  if (head.loss) {
    out.set_loss(*head.loss);
  }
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
  out.loss = head.has_loss() ? std::optional(head.loss()) : std::nullopt;
  return out;
}

proto::ManifestBody to_proto(const std::vector<PieceRecord>& pieces) {
  proto::ManifestBody body;
  TensorTable table(*body.mutable_tensors());
  for (const PieceRecord& record : pieces) {
    proto::Piece& piece = *body.add_pieces();
    write_piece(record.rank, *record.layout, table, piece);
    piece.set_stored_bytes(record.stored_bytes);
    write_contents(record.contents, piece);
  }
  return body;
}

std::vector<PieceRecord> from_proto(const proto::ManifestBody& body) {
  std::vector<PieceRecord> pieces;
  for (const proto::Piece& piece : body.pieces()) {
    pieces.push_back({read_rank(piece.rank(), kMostRanks), read_layout(piece, body.tensors()),
                      piece.stored_bytes(), read_contents(piece)});
  }
  return pieces;
}

proto::Atlas to_proto(const Atlas& atlas) {
  proto::Atlas out;
  for (const PieceSummary& summary : atlas.pieces()) {
    proto::Atlas::Piece& piece = *out.add_pieces();
    piece.set_rank(summary.rank.value);
    piece.set_bytes(summary.bytes);
    piece.set_chunk_bytes(summary.chunk_bytes);
    piece.set_stored_bytes(summary.stored_bytes);
    piece.set_fingerprint(summary.fingerprint);
    write_contents(summary.contents, piece);
  }
  for (const StoredTensor& stored : atlas.tensors()) {
    proto::Atlas::Entry& entry = *out.add_entries();
    write_tensor(stored.tensor, *entry.mutable_tensor());
    entry.mutable_series()->Assign(stored.series.begin(), stored.series.end());
  }
  return out;
}

Atlas from_proto(const proto::Atlas& atlas) {
  std::vector<PieceSummary> pieces;
  for (const proto::Atlas::Piece& piece : atlas.pieces()) {
    pieces.push_back({read_rank(piece.rank(), kMostRanks), piece.bytes(), piece.chunk_bytes(),
                      piece.stored_bytes(), piece.fingerprint(), read_contents(piece)});
  }
  std::vector<StoredTensor> tensors;
  tensors.reserve(atlas.entries_size());
  for (const proto::Atlas::Entry& entry : atlas.entries()) {
    tensors.push_back({read_tensor(entry.tensor()), shape_of(entry.series())});
  }
  return {std::move(pieces), std::move(tensors)};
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
