#include "ckpt/names.h"

#include <cinttypes>
#include <cstdio>

namespace backstay::ckpt {
namespace {

std::string piece_name(Rank rank) {
  return fmt::format("rank-{:05}.piece", rank);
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

std::string piece_key(CheckpointId id, Rank rank) {
  return folder_of(id) + "/" + piece_name(rank);
}

std::optional<Rank> parse_piece_name(const std::string& name) {
  Rank rank;
  std::sscanf(name.c_str(), "rank-%18" SCNd64, &rank.value);
  return piece_name(rank) == name ? std::optional(rank) : std::nullopt;
}

}  // namespace backstay::ckpt
