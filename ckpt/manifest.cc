#include "ckpt/manifest.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "ckpt/frame.h"
#include "ckpt/names.h"
#include "ckpt/wire.h"

namespace backstay::ckpt {
namespace {

constexpr std::uint64_t kLargestManifest = 2048 * kMiB;

Manifest read(Store& store, CheckpointId id, bool with_pieces) {
  const std::string name = store.describe(manifest_key(id));
  const std::string file = store.get(manifest_key(id), kLargestManifest);
  std::string_view rest = file;
  proto::ManifestHead head;
  proto::ManifestBody body;
  parse(take_frame(rest, name), head, name);
  const std::string_view body_bytes = take_frame(rest, name);
  if (with_pieces) {
    parse(body_bytes, body, name);
  }
  try {
    Manifest manifest{from_proto(head), from_proto(body)};
    if (manifest.head.checkpoint != id) {
      throw Error("it belongs to {}", folder_of(manifest.head.checkpoint));
    }
    if (with_pieces && !std::ranges::equal(manifest.head.ranks_here, manifest.pieces, {}, {},
                                           &PieceRecord::rank)) {
      throw Error("its two parts list different pieces");
    }
    return manifest;
  } catch (const Error& error) {
    throw Error("{} is damaged: {}", name, error.what());
  }
}

}  // namespace

ManifestHead write_manifest(Store& store, ManifestHead head, std::vector<PieceRecord> pieces) {
  std::ranges::sort(pieces, {}, &PieceRecord::rank);
  head.unix_time = unix_seconds();
  head.ranks_here.clear();
  head.bytes = 0;
  head.stored_bytes = 0;
  for (const PieceRecord& piece : pieces) {
    head.ranks_here.push_back(piece.rank);
    head.bytes += piece.layout->bytes;
    head.stored_bytes += piece.stored_bytes;
  }
  const std::string file =
      frame(to_proto(head).SerializeAsString()) + frame(to_proto(pieces).SerializeAsString());
  store.put(manifest_key(head.checkpoint), bytes_of(file));
  return head;
}

ManifestHead read_manifest_head(Store& store, CheckpointId id) {
  return read(store, id, false).head;
}

Manifest read_manifest(Store& store, CheckpointId id) {
  return read(store, id, true);
}

}  // namespace backstay::ckpt
