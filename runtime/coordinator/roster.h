#pragma once

#include <map>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "runtime/coordinator/action.h"

namespace backstay::coordinator {

struct Member {
  AgentId id;
  proto::Join join;
  Instant last_heard;
  // Nothing for a spare.
  std::optional<Node> node;
  // It has been told to stand by.
  bool standing_by = false;
  // Its answer to the present attempt.
  std::optional<proto::Ready> ready;

  // It has trained, and still has its memory.
  bool veteran() const { return join.has_lineage(); }
};

// The agents that have joined, and which node each one is. Pure.
class Roster {
 public:
  Roster(int nodes, int spares) : seats_(nodes), spares_(spares) {}

  void add(AgentId id, proto::Join join, Instant now);
  // Returns the node that it was.
  std::optional<Node> remove(AgentId id);

  Member* find(AgentId id);
  const Member* at(Node node) const;
  std::map<AgentId, Member>& members() { return members_; }
  const std::map<AgentId, Member>& members() const { return members_; }
  std::vector<AgentId> seated() const;
  int vacancies() const;
  bool has_veteran() const;

  // Fills vacant nodes, and returns the members that it seated. A node goes to the veteran that it
  // was, else to an agent that asks for it, else, once the roster is settled, to any.
  std::vector<Member*> seat(Instant now);

  // False while agents with a better claim to a node, or with pieces on disk, may be on their way.
  bool settled() const { return settled_; }

 private:
  void seat_claimants(bool veterans, std::vector<Member*>& seated);
  bool has_settled(Instant now);

  std::map<AgentId, Member> members_;
  std::vector<Member*> seats_;
  int spares_;
  std::optional<Instant> enough_since_;
  bool settled_ = false;
};

}  // namespace backstay::coordinator
