#pragma once

#include <string_view>
#include <vector>

#include "ckpt/lineage.h"
#include "ckpt/manifest.h"
#include "ckpt/piece.h"
#include "proto/manifest.pb.h"

// Between our types and their Protobuf messages. This header is heavy: keep it out of others.
// Whatever reads a message validates it, and throws Error.
namespace backstay::ckpt {

proto::CheckpointId to_proto(CheckpointId id);
CheckpointId from_proto(const proto::CheckpointId& id);

proto::Lineage to_proto(const Lineage& lineage);
Lineage from_proto(const proto::Lineage& lineage);

proto::ManifestHead to_proto(const ManifestHead& head);
ManifestHead from_proto(const proto::ManifestHead& head);

proto::ManifestBody to_proto(const std::vector<PieceRecord>& pieces);
std::vector<PieceRecord> from_proto(const proto::ManifestBody& body);

proto::Atlas to_proto(const Atlas& atlas);
Atlas from_proto(const proto::Atlas& atlas);

proto::PieceIndex to_proto(const PieceInfo& info);
PieceInfo from_proto(const proto::PieceIndex& index);

// Throws unless `bytes` is a valid message. `name` is for the error.
void parse(std::string_view bytes, google::protobuf::MessageLite& message, std::string_view name);

}  // namespace backstay::ckpt
