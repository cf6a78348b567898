#pragma once

#include <memory>
#include <vector>

#include "ckpt/atlas.h"
#include "ckpt/piece.h"
#include "ckpt/store.h"

namespace backstay::ckpt {

// A piece's files in several stores as one source, which takes each chunk from the first that has
// it intact. Files that `expected` doesn't describe are passed over. Throws the first file's Error
// if none can be opened. The stores must outlive the source.
std::unique_ptr<PieceSource> open_copies(const std::vector<Store*>& stores, CheckpointId id,
                                         const PieceSummary& expected);

}  // namespace backstay::ckpt
