#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "base/clock.h"
#include "runtime/coordinator/action.h"
#include "runtime/coordinator/job_spec.h"

namespace backstay::coordinator {

struct Member {
  AgentId id;
  proto::Join join;
  Instant last_heard;
  // Nothing for a spare.
  std::optional<Node> node;
  // It has been told to stand by.
  bool standing_by = false;
  // It has lost its node, but keeps that node's pieces until the job no longer needs them.
  bool donor = false;
  // The node that it was, or asks to be.
  std::optional<Node> claim;
  // The latest in which it was that node; 0 once it has given up its slots.
  Generation generation;
  // How long it had heard nothing, by its last heartbeat.
  Seconds unheard{};
  std::optional<Instant> deadline;
  // Its answer to the present attempt.
  std::optional<proto::Ready> ready;
  // By its last heartbeat.
  proto::Whereabouts whereabouts;

  // It had trained when it joined, and still had its memory.
  bool veteran() const { return join.has_lineage(); }
  bool has_pieces() const { return generation != Generation(); }
};

// The agents that have joined, and which node each one is. Pure.
class Roster {
 public:
  // Of a node's holder and another member that was that node, names the one that gives up its
  // pieces to fill a vacant node. Null if that can't be told yet.
  using Arbiter = std::function<const Member*(const Member& holder, const Member& other)>;

  // `grace` is how long after the last arrival others may still be on their way.
  Roster(const JobSpec& spec, Seconds grace) : spec_(spec), seats_(spec.nodes), grace_(grace) {}

  Member& add(AgentId id, proto::Join join, Instant now);
  // Returns the node that it was.
  std::optional<Node> remove(AgentId id);
  // Nobody will come back as this node. Returns false if that was known.
  bool note_lost(Node node) { return lost_.insert(node).second; }

  // A manifest of this generation exists, so a veteran of an earlier one has been replaced.
  void note_saved(Generation generation) { saved_ = std::max(saved_, generation); }
  // Until then, only the veteran that was this node may be it.
  void reserve(Node node, Instant until) { reserved_[node] = until; }

  Member* find(AgentId id);
  // The member at the node that it claims, if that is the same process by an earlier stream.
  std::optional<AgentId> earlier_self(const Member& member) const;
  const Member* at(Node node) const;
  std::map<AgentId, Member>& members() { return members_; }
  const std::map<AgentId, Member>& members() const { return members_; }
  std::vector<AgentId> seated() const;
  // Nothing if a spare hosts the coordinator, or no agent does.
  std::optional<Node> coordinator_node() const;
  int vacancies() const;
  bool has_veteran() const;

  // Fills vacant nodes, and returns the members that it seated. A node goes to the veteran that it
  // was, else to an agent that asks for it, else, once the roster is settled, to any. A newcomer
  // moves to a vacant node rather than make a veteran give up its pieces.
  std::vector<Member*> seat(Instant now, const Arbiter& arbiter);

  // Takes the spec's new number of nodes. Members beyond it become spares.
  void resize();
  void settle() { settled_ = true; }

  // Blames a fault on a host. If that excludes it, its nodes are vacated, and returned.
  std::vector<Node> strike(const std::string& host, Instant now);
  // How many members may be nodes.
  int available(Instant now) const;

  // Whether agents with a claim to a node, or with pieces on disk, may still be on their way.
  bool expects_more(Instant now) const;
  // True from when there were enough agents, and no more were expected.
  bool settled() const { return settled_; }

 private:
  void seat_claimants(bool veterans, const std::set<std::string>& excluded,
                      std::vector<Member*>& seated);
  void seat_others(bool with_pieces, const std::set<std::string>& excluded, const Arbiter& arbiter,
                   std::vector<Member*>& seated);
  void place(Member& member, Node node, std::vector<Member*>& seated);
  void unseat(Member& member);
  bool awaits_replacement(const Member& holder) const;
  // Hosts that keep failing, provided that the job can run without them.
  std::set<std::string> excluded_hosts(Instant now) const;

  const JobSpec& spec_;
  std::map<AgentId, Member> members_;
  std::vector<Member*> seats_;
  Seconds grace_;
  Instant last_arrival_;
  std::set<Node> lost_;
  Generation saved_;
  std::map<Node, Instant> reserved_;
  bool settled_ = false;
  // The times of each host's latest faults.
  std::map<std::string, std::deque<Instant>> strikes_;
};

}  // namespace backstay::coordinator
