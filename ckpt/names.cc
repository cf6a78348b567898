#include "ckpt/names.h"

#include <cinttypes>
#include <cstdio>

namespace backstay::ckpt {
namespace {

std::string piece_name(Rank rank) {
  return fmt::format("rank-{:05}.piece", rank);
}

std::string draft_name(Rank rank, std::uint32_t nonce) {
  return fmt::format("rank-{:05}.draft-{:08x}", rank, nonce);
}

}  // namespace

std::string folder_of(CheckpointId id) {
  return fmt::format("step-{:08}-g{}", id.step, id.generation);
}

std::optional<CheckpointId> parse_folder(const std::string& name) {
  CheckpointId id;
  std::sscanf(name.c_str(), "step-%18" SCNd64 "-g%18" SCNd64, &id.step.value, &id.generation.value);
  return folder_of(id) == name ? std::optional(id) : std::nullopt;
}

std::string manifest_key(CheckpointId id) {
  return folder_of(id) + "/" + kManifestName;
}

std::string receipt_key(CheckpointId id) {
  return folder_of(id) + "/" + kReceiptName;
}

std::string piece_key(CheckpointId id, Rank rank) {
  return folder_of(id) + "/" + piece_name(rank);
}

std::optional<Rank> parse_piece_name(const std::string& name) {
  Rank rank;
  std::sscanf(name.c_str(), "rank-%18" SCNd64, &rank.value);
  return piece_name(rank) == name ? std::optional(rank) : std::nullopt;
}

std::string draft_key(CheckpointId id, Rank rank, std::uint32_t nonce) {
  return folder_of(id) + "/" + draft_name(rank, nonce);
}

std::optional<Rank> parse_draft_name(const std::string& name) {
  Rank rank;
  std::uint32_t nonce = 0;
  std::sscanf(name.c_str(), "rank-%18" SCNd64 ".draft-%8" SCNx32, &rank.value, &nonce);
  return draft_name(rank, nonce) == name ? std::optional(rank) : std::nullopt;
}

}  // namespace backstay::ckpt
