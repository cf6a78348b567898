#pragma once

#include <memory>
#include <vector>

#include "ckpt/atlas.h"
#include "ckpt/piece.h"
#include "ckpt/store.h"

namespace backstay::ckpt {

// Told what is wrong with a piece's first file, when another may stand in for it.
using Complain = std::function<void(const std::string& problem)>;

// A piece's files in several stores as one source, which takes each chunk from the first that has
// it intact. Files that `expected` doesn't describe, or whose checksums differ from the first's,
// are passed over. Throws the first file's Error if none can be opened. The stores must outlive the
// source.
std::unique_ptr<PieceSource> open_copies(const std::vector<Store*>& stores, CheckpointId id,
                                         const PieceSummary& expected, Complain complain = {});

}  // namespace backstay::ckpt
