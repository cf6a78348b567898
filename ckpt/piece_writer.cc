#include <algorithm>
#include <future>

#include "base/checksum.h"
#include "ckpt/atlas.h"
#include "ckpt/codec.h"
#include "ckpt/frame.h"
#include "ckpt/names.h"
#include "ckpt/piece_file.h"
#include "ckpt/slot.h"
#include "ckpt/wire.h"

namespace backstay::ckpt {
namespace {

// The type that has the most bytes in each chunk, as far as one slice shows.
std::vector<DType> likely_types(const Layout& layout) {
  std::vector<DType> types(layout.chunks(), DType::u8);
  std::vector<std::uint64_t> most_bytes(layout.chunks());
  for (const Slice& slice : layout.slices) {
    const std::uint64_t end = slice.offset + slice.bytes();
    for (std::uint64_t at = slice.offset; at < end;) {
      const std::size_t chunk = at / layout.chunk_bytes;
      const std::uint64_t bytes = std::min(end, (chunk + 1) * layout.chunk_bytes) - at;
      if (bytes > most_bytes[chunk]) {
        most_bytes[chunk] = bytes;
        types[chunk] = slice.tensor.dtype;
      }
      at += bytes;
    }
  }
  return types;
}

void refuse(const PieceSource& source, const Chunks& bad) {
  if (!bad.empty()) {
    throw Error("{}", describe_damage(source.name(), bad));
  }
}

class PieceWriter {
 public:
  PieceWriter(Store& store, const std::string& key, const PieceInfo& info, Compression compression)
      : info_(info),
        compression_(compression),
        file_(store.create(key, compression == Compression::none ? info_.layout->bytes : 0)),
        description_(
            std::async(std::launch::async, [&info] { return to_proto(info).SerializeAsString(); })),
        types_(compression == Compression::none ? std::vector<DType>()
                                                : likely_types(*info_.layout)) {}

  void add_checksum(Bytes chunk) { index_.add_checksums(checksum(chunk)); }

  PieceRecord finish() {
    // Serialized messages, end to end, parse as one that has the fields of both.
    std::string trailer = frame(description_.get() + index_.SerializeAsString());
    trailer += text_of(std::as_bytes(std::span(&written_, 1)));
    file_->append(bytes_of(trailer), {});
    file_->finish();
    const std::span added(index_.checksums().data(), index_.checksums_size());
    const auto checksums = added.empty() ? std::span(info_.checksums) : added;
    return {info_.rank, info_.layout, written_ + trailer.size(), contents_of(checksums)};
  }

  // Whole chunks, from number `chunk` on.
  void append(std::size_t chunk, Bytes bytes, const Progress& progress) {
    if (compression_ == Compression::none) {
      file_->append(bytes, progress);
      written_ += bytes.size();
      return;
    }
    for (std::size_t done = 0; done < bytes.size(); ++chunk) {
      const std::size_t size = std::min(info_.layout->chunk_bytes, bytes.size() - done);
      const Encoded stored = codec_.encode(bytes.subspan(done, size), types_[chunk]);
      index_.add_encodings(static_cast<proto::Encoding>(stored.encoding));
      index_.add_stored_sizes(stored.bytes.size());
      index_.add_stored_checksums(checksum(stored.bytes));
      file_->append(stored.bytes, {});
      written_ += stored.bytes.size();
      done += size;
      progress(done);
    }
  }

 private:
  const PieceInfo& info_;
  Compression compression_;
  std::unique_ptr<Store::Writer> file_;
  // With many tensors this takes long, so it is made while the bytes are written.
  std::future<std::string> description_;
  // What only writing shows.
  proto::PieceIndex index_;
  std::vector<DType> types_;
  Codec codec_;
  std::uint64_t written_ = 0;
};

}  // namespace

PieceRecord write_piece(Store& store, PieceSource& source, Compression compression,
                        const std::stop_token& stop) {
  const std::string key = piece_key(source.info().checkpoint, source.info().rank);
  return write_piece(store, key, source, compression, stop);
}

PieceRecord write_piece(Store& store, const std::string& key, PieceSource& source,
                        Compression compression, const std::stop_token& stop) {
  throw_if_stopped(stop);
  const PieceInfo& info = source.info();
  PieceWriter writer(store, key, info, compression);
  if (const Slot* slot = source.slot()) {
    // Checked after it is written, which also shows that the slot didn't change meanwhile.
    ChunkCheck check(info, 0, slot->state(), stop);
    writer.append(0, slot->state(), check.progress());
    refuse(source, check.bad());
  } else {
    read_in_parts(source, 0, info.layout->bytes, stop,
                  [&](std::size_t first_chunk, Bytes part, const Chunks& bad) {
                    refuse(source, bad);
                    writer.append(first_chunk, part, [](std::size_t) {});
                  });
  }
  return writer.finish();
}

PieceRecord write_new_piece(Store& store, const PieceInfo& info, const ChunkFiller& fill) {
  const Layout& layout = *info.layout;
  PieceWriter writer(store, piece_key(info.checkpoint, info.rank), info, Compression::zstd);
  std::vector<std::byte> chunk;
  for (std::uint64_t offset = 0; offset < layout.bytes; offset += chunk.size()) {
    chunk.assign(std::min(layout.chunk_bytes, layout.bytes - offset), std::byte{0});
    fill(offset, chunk);
    writer.add_checksum(chunk);
    writer.append(offset / layout.chunk_bytes, chunk, [](std::size_t) {});
  }
  return writer.finish();
}

}  // namespace backstay::ckpt
