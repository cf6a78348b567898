#pragma once

#include <optional>
#include <string>

#include "ckpt/lineage.h"

// The keys of a checkpoint's files. They follow from numbers alone, so no manifest can name a path.
namespace backstay::ckpt {

constexpr const char* kManifestName = "manifest";
// A copy of the manifest, written after it. It shows that the checkpoint was once committed.
constexpr const char* kReceiptName = "receipt";
constexpr const char* kPinName = "pin";

// "step-00000200-g1798761600000001"
std::string folder_of(CheckpointId id);
std::optional<CheckpointId> parse_folder(const std::string& name);

std::string manifest_key(CheckpointId id);
std::string receipt_key(CheckpointId id);
std::string piece_key(CheckpointId id, Rank rank);
std::optional<Rank> parse_piece_name(const std::string& name);

// Where a repair writes a piece before it replaces the damaged one.
std::string draft_key(CheckpointId id, Rank rank, std::uint32_t nonce);
std::optional<Rank> parse_draft_name(const std::string& name);

}  // namespace backstay::ckpt
