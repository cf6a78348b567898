#include "runtime/coordinator/timeline.h"

#include <utility>

#include "runtime/coordinator/inventory.h"

namespace backstay::coordinator {
namespace {

void add_pieces(const JobSpec& spec, Node owner, ckpt::Tier tier, const std::string& address,
                std::vector<proto::Fetch>& fetches) {
  for (int index = 0; index < spec.ranks_per_node; ++index) {
    proto::Fetch& fetch = fetches.emplace_back();
    fetch.set_rank((spec.first_rank_of(owner) + index).value);
    add_source(fetch, tier, address);
  }
}

}  // namespace

std::int64_t Timeline::stride() const {
  const Interval& interval = spec.interval(ckpt::Tier::memory);
  return interval.kind == Interval::Kind::automatic ? 1 : interval.steps;
}

ckpt::CheckpointId Timeline::checkpoint_at(Step step) const {
  return start && start->step == step ? *start : ckpt::CheckpointId{lineage.generation, step};
}

Step Timeline::earliest_hold(const HoldRound& hold) const {
  const bool newest_is_snapshot = stride() > 0 && newest.value % stride() == 0;
  return newest + (newest_is_snapshot && newest > Step(0) ? 0 : 1) + hold.lead();
}

ckpt::ManifestHead Timeline::head_for(ckpt::CheckpointId id) const {
  return {.checkpoint = id, .lineage = lineage, .ranks = spec.ranks(), .recipe = spec.recipe};
}

Assignment Timeline::own_pieces(ckpt::Tier tier) const {
  Assignment assignment;
  for (int node = 0; node < spec.nodes; ++node) {
    add_pieces(spec, Node(node), tier, "", assignment[Node(node)]);
  }
  return assignment;
}

Assignment Timeline::with_peers_pieces(Assignment assignment) const {
  for (int node = 0; node < spec.nodes; ++node) {
    for (int distance = 1; distance <= replicas; ++distance) {
      const Node peer((node + spec.nodes - distance) % spec.nodes);
      add_pieces(spec, peer, ckpt::Tier::memory, roster.at(peer)->join.address(),
                 assignment[Node(node)]);
    }
  }
  return assignment;
}

}  // namespace backstay::coordinator
