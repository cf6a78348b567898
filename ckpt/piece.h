#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "ckpt/layout.h"
#include "ckpt/lineage.h"
#include "ckpt/store.h"

namespace backstay::ckpt {

class Slot;

// All about one rank's piece of a checkpoint, except its bytes.
struct PieceInfo {
  CheckpointId checkpoint;
  Rank rank;
  std::int64_t ranks = 1;
  std::shared_ptr<const Layout> layout;
  std::vector<std::uint32_t> checksums;
};

// Numbers of chunks, in ascending order.
using Chunks = std::vector<std::size_t>;

// One copy of a piece, in any tier. It belongs to one thread.
class PieceSource {
 public:
  virtual ~PieceSource() = default;

  const PieceInfo& info() const { return info_; }
  // Where this copy is, for messages.
  const std::string& name() const { return name_; }

  // Fills `into` with whole chunks, from `first_chunk` on, and returns those that fail their
  // checksums. Throws Error if the copy can't be read or `stop` is requested.
  virtual Chunks read(std::size_t first_chunk, MutableBytes into, const std::stop_token& stop) = 0;

  // The slot that holds the bytes, when they can be used without reading them. Unverified.
  virtual const Slot* slot() const { return nullptr; }

 protected:
  PieceSource(PieceInfo info, std::string name) : info_(std::move(info)), name_(std::move(name)) {}

 private:
  PieceInfo info_;
  std::string name_;
};

// Verifies a run of chunks as a transfer completes them, while they are still in the cache.
class ChunkCheck {
 public:
  ChunkCheck(const PieceInfo& info, std::size_t first_chunk, Bytes bytes, std::stop_token stop);

  // Checks the chunks that end within the first `done` bytes. Throws if a stop is requested.
  void advance(std::size_t done);
  Progress progress() {
    return [this](std::size_t done) { advance(done); };
  }
  const Chunks& bad() const { return bad_; }

 private:
  const PieceInfo& info_;
  std::size_t next_chunk_;
  Bytes bytes_;
  std::size_t checked_ = 0;
  std::stop_token stop_;
  Chunks bad_;
};

void throw_if_stopped(const std::stop_token& stop);

// "<name> is damaged: ..." for a copy with these bad chunks.
std::string describe_damage(const std::string& name, const Chunks& bad);

// Told each part of a piece in turn, with its first chunk's number and those of its bad chunks.
using PartVisitor = std::function<void(std::size_t first_chunk, Bytes part, const Chunks& bad)>;

// Reads `bytes` of a piece from `first_chunk` on, through a buffer of at most kLargestChunk.
void read_in_parts(PieceSource& source, std::size_t first_chunk, std::size_t bytes,
                   const std::stop_token& stop, const PartVisitor& visit);

}  // namespace backstay::ckpt
