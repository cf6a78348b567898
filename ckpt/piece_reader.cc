#include <algorithm>
#include <utility>

#include "base/checksum.h"
#include "base/mapping.h"
#include "ckpt/codec.h"
#include "ckpt/frame.h"
#include "ckpt/names.h"
#include "ckpt/piece_file.h"
#include "ckpt/wire.h"

namespace backstay::ckpt {
namespace {

constexpr std::uint64_t kLargestIndex = 256 * kMiB;
constexpr std::size_t kBatchBytes = 2 * kLargestChunk;

struct StoredChunk {
  std::uint64_t offset;
  std::uint32_t bytes;
  std::uint32_t checksum;
  Encoding encoding;
};

// Empty for a file that isn't compressed.
std::vector<StoredChunk> stored_chunks(const proto::PieceIndex& index, std::uint64_t data_bytes) {
  const int count = index.encodings_size();
  if (index.stored_sizes_size() != count || index.stored_checksums_size() != count ||
      (count != 0 && count != index.checksums_size())) {
    throw Error("its index doesn't describe every chunk");
  }
  std::vector<StoredChunk> chunks;
  std::uint64_t offset = 0;
  for (int chunk = 0; chunk < count; ++chunk) {
    if (!proto::Encoding_IsValid(index.encodings(chunk)) ||
        index.stored_sizes(chunk) > index.piece().chunk_bytes()) {
      throw Error("chunk {} has an impossible encoding", chunk);
    }
    chunks.push_back({offset, index.stored_sizes(chunk), index.stored_checksums(chunk),
                      static_cast<Encoding>(index.encodings(chunk))});
    offset += index.stored_sizes(chunk);
  }
  if ((count == 0 ? index.piece().bytes() : offset) != data_bytes) {
    throw Error("its size doesn't match its index");
  }
  return chunks;
}

class PieceFile : public PieceSource {
 public:
  PieceFile(PieceInfo info, std::string name, std::unique_ptr<Store::Reader> file,
            std::vector<StoredChunk> chunks)
      : PieceSource(std::move(info), std::move(name)),
        file_(std::move(file)),
        chunks_(std::move(chunks)) {}

  Chunks read(std::size_t first_chunk, MutableBytes into, const std::stop_token& stop) override {
    const std::size_t chunk_bytes = info().layout->chunk_bytes;
    if (chunks_.empty()) {
      ChunkCheck check(info(), first_chunk, into, stop);
      file_->read(first_chunk * chunk_bytes, into, check.progress());
      return check.bad();
    }
    const std::size_t end = first_chunk + divide_up(into.size(), chunk_bytes);
    // Many chunks at a time, which an object store can fetch in parallel.
    const std::size_t batch = std::min(kBatchBytes / chunk_bytes, end - first_chunk);
    const Mapping buffer = Mapping::anonymous(batch * chunk_bytes);
    Codec codec;
    Chunks bad;
    Bytes fetched;
    for (std::size_t chunk = first_chunk; chunk < end; ++chunk) {
      throw_if_stopped(stop);
      if ((chunk - first_chunk) % batch == 0) {
        fetched = fetch(chunk, std::min(chunk + batch, end), buffer.bytes());
      }
      const StoredChunk& stored = chunks_[chunk];
      const Bytes bytes = fetched.first(stored.bytes);
      const MutableBytes decoded = into.first(std::min(chunk_bytes, into.size()));
      if (checksum(bytes) != stored.checksum || !codec.decode({stored.encoding, bytes}, decoded) ||
          checksum(decoded) != info().checksums[chunk]) {
        bad.push_back(chunk);
      }
      fetched = fetched.subspan(bytes.size());
      into = into.subspan(decoded.size());
    }
    return bad;
  }

 private:
  Bytes fetch(std::size_t first_chunk, std::size_t end_chunk, MutableBytes buffer) {
    const std::uint64_t offset = chunks_.at(first_chunk).offset;
    const StoredChunk& last = chunks_.at(end_chunk - 1);
    const MutableBytes bytes = buffer.first(last.offset + last.bytes - offset);
    file_->read(offset, bytes, {});
    return bytes;
  }

  std::unique_ptr<Store::Reader> file_;
  std::vector<StoredChunk> chunks_;
};

// Returns the number of bytes before the index, which is what the file's last eight bytes hold.
std::uint64_t read_index(Store::Reader& file, const std::string& name, proto::PieceIndex& index) {
  std::uint64_t data_bytes = 0;
  if (file.size() < sizeof data_bytes) {
    throw Error("{} is damaged: it is cut short", name);
  }
  const std::uint64_t index_end = file.size() - sizeof data_bytes;
  file.read(index_end, std::as_writable_bytes(std::span(&data_bytes, 1)), {});
  if (data_bytes > index_end || index_end - data_bytes > kLargestIndex) {
    throw Error("{} is damaged: it is cut short or its end is overwritten", name);
  }
  std::vector<std::byte> bytes(index_end - data_bytes);
  file.read(data_bytes, bytes, {});
  std::string_view rest = text_of(bytes);
  parse(take_frame(rest, name), index, name);
  return data_bytes;
}

}  // namespace

std::unique_ptr<PieceSource> open_piece(Store& store, CheckpointId id, Rank rank) {
  return open_piece(store, piece_key(id, rank), id, rank);
}

std::unique_ptr<PieceSource> open_piece(Store& store, const std::string& key, CheckpointId id,
                                        Rank rank) {
  const std::string name = store.describe(key);
  auto file = store.open(key);
  proto::PieceIndex index;
  const std::uint64_t data_bytes = read_index(*file, name, index);
  try {
    PieceInfo info = from_proto(index);
    if (info.checkpoint != id || info.rank != rank) {
      throw Error("it holds {}", piece_key(info.checkpoint, info.rank));
    }
    return std::make_unique<PieceFile>(std::move(info), name, std::move(file),
                                       stored_chunks(index, data_bytes));
  } catch (const Error& error) {
    throw Error("{} is damaged: {}", name, error.what());
  }
}

}  // namespace backstay::ckpt
