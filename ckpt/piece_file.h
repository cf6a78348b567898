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

// Throws Error, with the file's name, if it is missing or its index is damaged.
std::unique_ptr<PieceSource> open_piece(Store& store, CheckpointId id, Rank rank);

}  // namespace backstay::ckpt
