#include "ckpt/piece.h"

#include <algorithm>
#include <utility>

#include "base/checksum.h"
#include "base/error.h"
#include "base/mapping.h"

namespace backstay::ckpt {

ChunkCheck::ChunkCheck(const PieceInfo& info, std::size_t first_chunk, Bytes bytes,
                       std::stop_token stop)
    : info_(info), next_chunk_(first_chunk), bytes_(bytes), stop_(std::move(stop)) {}

void ChunkCheck::advance(std::size_t done) {
  throw_if_stopped(stop_);
  while (checked_ < bytes_.size()) {
    const std::size_t size = std::min(info_.layout->chunk_bytes, bytes_.size() - checked_);
    if (checked_ + size > done) {
      return;
    }
    if (checksum(bytes_.subspan(checked_, size)) != info_.checksums.at(next_chunk_)) {
      bad_.push_back(next_chunk_);
    }
    checked_ += size;
    ++next_chunk_;
  }
}

void throw_if_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) {
    throw Error("the transfer was called off");
  }
}

std::string describe_damage(const std::string& name, const Chunks& bad) {
  if (bad.size() == 1) {
    return fmt::format("{} is damaged: chunk {} fails its checksum", name, bad.front());
  }
  return fmt::format("{} is damaged: {} chunks fail their checksums, from chunk {} on", name,
                     bad.size(), bad.front());
}

void read_in_parts(PieceSource& source, std::size_t first_chunk, std::size_t bytes,
                   const std::stop_token& stop, const PartVisitor& visit) {
  const std::size_t chunk_bytes = source.info().layout->chunk_bytes;
  const std::size_t part_bytes = kLargestChunk / chunk_bytes * chunk_bytes;
  const Mapping buffer = Mapping::anonymous(std::min(part_bytes, bytes));
  for (std::size_t done = 0; done < bytes; done += part_bytes) {
    const MutableBytes part = buffer.bytes().first(std::min(part_bytes, bytes - done));
    const std::size_t chunk = first_chunk + done / chunk_bytes;
    visit(chunk, part, source.read(chunk, part, stop));
  }
}

}  // namespace backstay::ckpt
