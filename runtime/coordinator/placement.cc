#include "runtime/coordinator/placement.h"

#include <algorithm>
#include <limits>
#include <span>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "runtime/coordinator/inventory.h"

namespace backstay::coordinator {
namespace {

// One pair of copies on one host is worse than all pairs in one group.
constexpr std::int64_t kSameHost = std::int64_t{1} << 32;

std::vector<std::vector<Node>> owners_of(const std::vector<NodeRoles>& nodes) {
  std::map<Rank, std::vector<Node>> by_piece;
  for (Node node; node.value < std::ssize(nodes); node = node + 1) {
    for (const Rank piece :
         std::set(nodes[node.value].pieces.begin(), nodes[node.value].pieces.end())) {
      by_piece[piece].push_back(node);
    }
  }
  std::vector<std::vector<Node>> owners;
  for (auto& [piece, holders] : by_piece) {
    if (piece.value != std::ssize(owners)) {
      throw Error("a rank holds piece {}, but none holds piece {}", piece, owners.size());
    }
    owners.push_back(std::move(holders));
  }
  return owners;
}

void add_fetch(std::vector<proto::Fetch>& fetches, std::size_t piece, ckpt::Tier tier,
               const std::string& address = "") {
  proto::Fetch& fetch = fetches.emplace_back();
  fetch.set_rank(static_cast<std::int64_t>(piece));
  add_source(fetch, tier, address);
}

}  // namespace

Placement::Placement(std::vector<NodeRoles> nodes, int replicas) : nodes_(std::move(nodes)) {
  // With one host in all, its nodes are the only things that can fail apart.
  if (std::ranges::count(nodes_, nodes_.at(0).host, &NodeRoles::host) == std::ssize(nodes_)) {
    for (std::size_t node = 0; node < nodes_.size(); ++node) {
      nodes_[node].host = std::to_string(node);
    }
  }
  const auto partners_of = partners(replicas);
  std::map<Node, int> kept;
  std::map<Node, int> uploaded;
  for (std::vector<Node>& owners : owners_of(nodes_)) {
    Home& home = homes_.emplace_back();
    const auto is_short = [&] {
      return std::ssize(home.keepers) + std::ssize(home.receivers) <= replicas;
    };
    std::set<std::string_view> hosts;
    std::ranges::stable_sort(owners, {}, [&](Node node) { return kept[node]; });
    for (const Node owner : owners) {
      if (is_short() && hosts.insert(nodes_[owner.value].host).second) {
        home.keepers.push_back(owner);
        ++kept[owner];
      }
    }
    home.uploader = std::ranges::min(home.keepers, {}, [&](Node node) { return uploaded[node]; });
    ++uploaded[home.uploader];
    std::vector<Node> candidates = partners_of[home.keepers.front().value];
    std::ranges::stable_partition(
        candidates, [&](Node node) { return !hosts.contains(nodes_[node.value].host); });
    for (const Node partner : candidates) {
      if (is_short() && std::ranges::count(owners, partner) == 0) {
        home.receivers.push_back(partner);
      }
    }
  }
}

// For each node, those that take its replicas. The nodes stand in a ring, by host and group, and
// each replica goes the same distance round it, so that every node has as many as every other.
std::vector<std::vector<Node>> Placement::partners(int replicas) const {
  const std::size_t count = nodes_.size();
  std::vector<Node> ring(count);
  std::ranges::generate(ring, [next = 0]() mutable { return Node(next++); });
  std::map<std::string_view, std::set<std::int64_t>> groups_on;
  for (const NodeRoles& node : nodes_) {
    groups_on[node.host].insert(node.groups.begin(), node.groups.end());
  }
  std::ranges::stable_sort(ring, {}, [&](Node node) {
    const NodeRoles& roles = nodes_[node.value];
    return std::tie(groups_on[roles.host], roles.host, roles.groups);
  });
  std::vector<std::size_t> distances{0};
  while (std::ssize(distances) <= replicas) {
    std::size_t best = 0;
    std::int64_t least = std::numeric_limits<std::int64_t>::max();
    for (std::size_t distance = 1; distance < count && least > 0; ++distance) {
      std::int64_t cost = std::ranges::count(distances, distance) > 0 ? least : 0;
      for (std::size_t at = 0; at < count && cost < least; ++at) {
        for (const std::size_t taken : distances) {
          cost += clash(ring[(at + taken) % count], ring[(at + distance) % count]);
        }
      }
      if (cost < least) {
        std::tie(least, best) = std::pair(cost, distance);
      }
    }
    distances.push_back(best);
  }
  std::vector<std::vector<Node>> partners(count);
  for (std::size_t at = 0; at < count; ++at) {
    for (const std::size_t distance : std::span(distances).subspan(1)) {
      partners[ring[at].value].push_back(ring[(at + distance) % count]);
    }
  }
  return partners;
}

std::int64_t Placement::clash(Node node, Node other) const {
  const NodeRoles& left = nodes_[node.value];
  const NodeRoles& right = nodes_[other.value];
  const bool same_group =
      std::ranges::any_of(left.groups, [&](auto group) { return right.groups.contains(group); });
  return (left.host == right.host ? kSameHost : 0) + (same_group ? 1 : 0);
}

bool Placement::sends_any() const {
  return std::ranges::any_of(homes_, [](const Home& home) { return !home.receivers.empty(); });
}

Assignment Placement::nothing() const {
  Assignment assignment;
  for (Node node; node.value < std::ssize(nodes_); node = node + 1) {
    assignment[node];
  }
  return assignment;
}

Assignment Placement::replica_copies() const {
  Assignment assignment = nothing();
  for (std::size_t piece = 0; piece < homes_.size(); ++piece) {
    const Home& home = homes_[piece];
    for (const Node receiver : home.receivers) {
      add_fetch(assignment[receiver], piece, ckpt::Tier::memory,
                nodes_[home.keepers.front().value].address);
    }
  }
  return assignment;
}

Assignment Placement::local_copies() const {
  Assignment assignment = replica_copies();
  for (std::size_t piece = 0; piece < homes_.size(); ++piece) {
    for (const Node keeper : homes_[piece].keepers) {
      add_fetch(assignment[keeper], piece, ckpt::Tier::memory);
    }
  }
  return assignment;
}

Assignment Placement::uploads(ckpt::Tier tier) const {
  Assignment assignment = nothing();
  for (std::size_t piece = 0; piece < homes_.size(); ++piece) {
    add_fetch(assignment[homes_[piece].uploader], piece, tier);
  }
  return assignment;
}

}  // namespace backstay::coordinator
