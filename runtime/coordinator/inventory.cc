#include "runtime/coordinator/inventory.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace backstay::coordinator {

using ckpt::CheckpointId;
using ckpt::Tier;

void Inventory::add(CheckpointId id, std::int64_t ranks, Rank rank, Tier tier,
                    const std::string& address) {
  Checkpoint& checkpoint = checkpoints_[id];
  checkpoint.ranks = ranks;
  checkpoint.copies[rank].push_back({tier, address});
}

void Inventory::add_local(const ckpt::ManifestHead& head, const std::string& address) {
  for (const Rank rank : head.ranks_here) {
    add(head.checkpoint, head.ranks, rank, Tier::local, address);
  }
  add_lineage(head.lineage);
}

void Inventory::add_persistent(const ckpt::ManifestHead& head) {
  Checkpoint& checkpoint = checkpoints_[head.checkpoint];
  // Copies that were made at another layout can't stand in for these, and are found out on loading.
  checkpoint.ranks = head.ranks;
  checkpoint.persistent = true;
  add_lineage(head.lineage);
}

void Inventory::add_lineage(const ckpt::Lineage& lineage) {
  if (lineage.generation > latest_lineage_.generation) {
    latest_lineage_ = lineage;
  }
}

std::optional<CheckpointId> Inventory::newest(const ckpt::Lineage& line,
                                              const std::set<CheckpointId>& unusable,
                                              std::optional<Step> on_disk_before) const {
  const auto counts = [&](const auto& piece) {
    return !on_disk_before || std::ranges::count(piece.second, Tier::local, &Copy::tier) > 0;
  };
  for (auto entry = checkpoints_.rbegin(); entry != checkpoints_.rend(); ++entry) {
    const auto& [id, checkpoint] = *entry;
    const bool whole = checkpoint.persistent ||
                       std::ranges::count_if(checkpoint.copies, counts) == checkpoint.ranks;
    const bool too_new = on_disk_before && id.step >= *on_disk_before;
    if (whole && !too_new && line.contains(id) && !unusable.contains(id)) {
      return id;
    }
  }
  return std::nullopt;
}

std::optional<CheckpointId> Inventory::newest_local(const ckpt::Lineage& line) const {
  const auto is_local = [](const auto& piece) {
    return std::ranges::count(piece.second, Tier::local, &Copy::tier) > 0;
  };
  std::optional<CheckpointId> newest;
  for (const auto& [id, checkpoint] : checkpoints_) {
    if (std::ranges::count_if(checkpoint.copies, is_local) == checkpoint.ranks &&
        line.contains(id)) {
      newest = id;
    }
  }
  return newest;
}

std::optional<CheckpointId> Inventory::best_replicated(const ckpt::Lineage& line,
                                                       int enough) const {
  std::optional<CheckpointId> best;
  int most = 2;
  for (const auto& [id, checkpoint] : checkpoints_) {
    int fewest = std::ssize(checkpoint.copies) == checkpoint.ranks ? enough : 0;
    for (auto piece = checkpoint.copies.begin(); piece != checkpoint.copies.end() && fewest >= most;
         ++piece) {
      std::set<std::string_view> nodes;
      for (const Copy& copy : piece->second) {
        if (copy.tier <= Tier::replica && std::ssize(nodes) < fewest) {
          nodes.insert(copy.address);
        }
      }
      fewest = static_cast<int>(nodes.size());
    }
    if (fewest >= most && line.contains(id)) {
      std::tie(best, most) = std::pair(id, fewest);
    }
  }
  return best;
}

proto::Fetch Inventory::fetch(CheckpointId id, Rank rank, const std::string& address) const {
  const Checkpoint& checkpoint = checkpoints_.at(id);
  const auto found = checkpoint.copies.find(rank);
  std::vector<Copy> copies = found == checkpoint.copies.end() ? std::vector<Copy>() : found->second;
  // Any memory before any disk, and within each, the node's own first.
  std::ranges::stable_sort(copies, {}, [&](const Copy& copy) {
    return std::tuple(std::max(copy.tier, Tier::replica), copy.address != address, copy.tier);
  });
  proto::Fetch fetch;
  fetch.set_rank(rank.value);
  for (const Copy& copy : copies) {
    const bool own = copy.address == address;
    // What a peer's rank holds alike is a replica to this node.
    add_source(fetch, own ? copy.tier : std::max(copy.tier, Tier::replica),
               own ? "" : copy.address);
  }
  if (checkpoint.persistent) {
    add_source(fetch, Tier::persistent);
  }
  return fetch;
}

void add_source(proto::Fetch& fetch, Tier tier, const std::string& address) {
  proto::Source& source = *fetch.add_sources();
  source.set_tier(static_cast<proto::Tier>(tier));
  source.set_address(address);
}

}  // namespace backstay::coordinator
