#pragma once

#include <string>
#include <vector>

#include "ckpt/atlas.h"
#include "ckpt/manifest.h"

// The slow part of write_manifest(), apart. It depends only on the pieces' layouts, so it can be
// done while they are written, and serves again for others that are laid out alike.
namespace backstay::ckpt {

struct EncodedAtlas {
  // Their stored sizes and contents may be filled in later.
  std::vector<PieceSummary> pieces;
  std::string tensors;
};

EncodedAtlas encode(const Atlas& atlas);
ManifestHead write_manifest(Store& store, ManifestHead head, const EncodedAtlas& atlas);

}  // namespace backstay::ckpt
