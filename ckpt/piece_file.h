#pragma once

#include <memory>
#include <stop_token>

#include "ckpt/manifest.h"
#include "ckpt/piece.h"
#include "ckpt/store.h"

// A piece as a file: its chunks, then an index that describes them.
namespace backstay::ckpt {

enum class Compression { none, zstd };

// Copies a piece into `store` and returns once it is durable. Every chunk is verified on the way,
// so a damaged source throws, and never becomes a checkpoint.
PieceRecord write_piece(Store& store, PieceSource& source, Compression compression,
                        const std::stop_token& stop);
// The same, under another key than the piece's own.
PieceRecord write_piece(Store& store, const std::string& key, PieceSource& source,
                        Compression compression, const std::stop_token& stop);

// Fills a zeroed chunk with the piece's bytes from `offset` on. Called for each chunk in turn.
using ChunkFiller = std::function<void(std::uint64_t offset, MutableBytes chunk)>;

// The same for bytes that are in no tier yet, so `info` has no checksums. They are compressed.
PieceRecord write_new_piece(Store& store, const PieceInfo& info, const ChunkFiller& fill);

// Throws Error, with the file's name, if it is missing or its index is damaged.
std::unique_ptr<PieceSource> open_piece(Store& store, CheckpointId id, Rank rank);
std::unique_ptr<PieceSource> open_piece(Store& store, const std::string& key, CheckpointId id,
                                        Rank rank);

}  // namespace backstay::ckpt
