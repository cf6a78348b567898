#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/ids.h"
#include "ckpt/tier.h"
#include "proto/coordinator.pb.h"

namespace backstay::coordinator {

// What each node is to fetch.
using Assignment = std::map<Node, std::vector<proto::Fetch>>;

// What a node's ranks have declared, and where the node is.
struct NodeRoles {
  std::string host;
  // Of its piece server.
  std::string address;
  // For each of its ranks, the piece that it holds. Ranks that name one piece hold it alike.
  std::vector<Rank> pieces;
  // The data-parallel groups of its ranks.
  std::set<std::int64_t> groups;
};

// Decides which nodes keep which pieces, so that each piece is on `replicas` + 1 hosts. Nodes that
// hold a piece alike count towards that; the other copies are sent, to other hosts and then to
// other data-parallel groups as far as the job has them. Every node gets the same share. Pure.
class Placement {
 public:
  Placement() = default;
  // Throws Error unless the pieces are numbered from 0 with no gap.
  Placement(std::vector<NodeRoles> nodes, int replicas);

  std::int64_t pieces() const { return std::ssize(homes_); }
  const std::vector<Rank>& pieces_of(Node node) const { return nodes_.at(node.value).pieces; }
  bool sends_any() const;

  // Each has an entry for every node, be it empty.
  Assignment replica_copies() const;
  Assignment local_copies() const;
  // Each piece once, read from `tier` on a node that has it there.
  Assignment uploads(ckpt::Tier tier) const;

 private:
  struct Home {
    // Of the nodes that hold the piece, those that also keep it on their local disks.
    std::vector<Node> keepers;
    Node uploader;
    std::vector<Node> receivers;
  };

  std::vector<std::vector<Node>> partners(int replicas) const;
  std::int64_t clash(Node node, Node other) const;
  Assignment nothing() const;

  std::vector<NodeRoles> nodes_;
  std::vector<Home> homes_;
};

}  // namespace backstay::coordinator
