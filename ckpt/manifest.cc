#include "ckpt/manifest.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "ckpt/atlas.h"
#include "ckpt/encoded_atlas.h"
#include "ckpt/frame.h"
#include "ckpt/names.h"
#include "ckpt/wire.h"

namespace backstay::ckpt {
namespace {

void check_agreement(const ManifestHead& head, const Atlas& atlas) {
  if (!std::ranges::equal(head.ranks_here, atlas.pieces(), {}, {}, &PieceSummary::rank)) {
    throw Error("its two parts list different pieces");
  }
  if (std::ssize(head.ranks_here) == head.ranks) {
    atlas.check_sizes();
  }
}

Manifest read(Store& store, const std::string& key, CheckpointId id, bool with_atlas) {
  const std::string name = store.describe(key);
  const std::string file = store.get(key, kLargestManifest);
  std::string_view rest = file;
  proto::ManifestHead head;
  proto::Atlas atlas;
  parse(take_frame(rest, name), head, name);
  const std::string_view atlas_bytes = take_frame(rest, name);
  if (with_atlas) {
    parse(atlas_bytes, atlas, name);
  }
  try {
    Manifest manifest{from_proto(head)};
    if (manifest.head.checkpoint != id) {
      throw Error("it belongs to {}", folder_of(manifest.head.checkpoint));
    }
    if (with_atlas) {
      manifest.atlas = std::make_shared<Atlas>(from_proto(atlas));
      check_agreement(manifest.head, *manifest.atlas);
    }
    return manifest;
  } catch (const Error& error) {
    throw Error("{} is damaged: {}", name, error.what());
  }
}

}  // namespace

EncodedAtlas encode(const Atlas& atlas) {
  proto::Atlas tensors = to_proto(atlas);
  tensors.clear_pieces();
  return {atlas.pieces(), tensors.SerializeAsString()};
}

ManifestHead write_manifest(Store& store, ManifestHead head, AtlasBuilder pieces) {
  const EncodedAtlas atlas = encode(std::move(pieces).finish(head.ranks));
  return write_manifest(store, std::move(head), atlas);
}

ManifestHead write_manifest(Store& store, ManifestHead head, const EncodedAtlas& atlas) {
  head.unix_time = unix_seconds();
  head.ranks_here.clear();
  head.bytes = 0;
  head.stored_bytes = 0;
  for (const PieceSummary& piece : atlas.pieces) {
    head.ranks_here.push_back(piece.rank);
    head.bytes += piece.bytes;
    head.stored_bytes += piece.stored_bytes;
  }
  // Serialized messages, end to end, parse as one that has the fields of both.
  const std::string file =
      frame(to_proto(head).SerializeAsString()) +
      frame(to_proto(Atlas(atlas.pieces, {})).SerializeAsString() + atlas.tensors);
  if (file.size() > kLargestManifest) {
    throw Error("step {} has too many irregular slices for one manifest", head.checkpoint.step);
  }
  store.put(manifest_key(head.checkpoint), bytes_of(file));
  store.put(receipt_key(head.checkpoint), bytes_of(file));
  return head;
}

ManifestHead write_manifest(Store& store, ManifestHead head, std::vector<PieceRecord> pieces) {
  std::ranges::sort(pieces, {}, &PieceRecord::rank);
  AtlasBuilder builder;
  for (const PieceRecord& piece : pieces) {
    builder.add(piece);
  }
  return write_manifest(store, std::move(head), std::move(builder));
}

ManifestHead read_manifest_head(Store& store, CheckpointId id) {
  return read(store, manifest_key(id), id, false).head;
}

Manifest read_manifest(Store& store, CheckpointId id) {
  return read(store, manifest_key(id), id, true);
}

Manifest read_receipt(Store& store, CheckpointId id) {
  return read(store, receipt_key(id), id, true);
}

}  // namespace backstay::ckpt
