#include "runtime/coordinator/roster.h"

#include <algorithm>
#include <utility>

namespace backstay::coordinator {

void Roster::add(AgentId id, proto::Join join, Instant now) {
  members_.emplace(id, Member{id, std::move(join), now});
  last_arrival_ = now;
}

std::optional<Node> Roster::remove(AgentId id) {
  const auto entry = members_.extract(id);
  const std::optional<Node> node = entry ? entry.mapped().node : std::nullopt;
  if (node) {
    seats_[node->value] = nullptr;
    note_lost(*node);
  }
  return node;
}

Member* Roster::find(AgentId id) {
  const auto found = members_.find(id);
  return found == members_.end() ? nullptr : &found->second;
}

const Member* Roster::at(Node node) const {
  return seats_.at(node.value);
}

std::vector<AgentId> Roster::seated() const {
  std::vector<AgentId> ids;
  for (const Member* member : seats_) {
    if (member != nullptr) {
      ids.push_back(member->id);
    }
  }
  return ids;
}

int Roster::vacancies() const {
  return static_cast<int>(std::ranges::count(seats_, nullptr));
}

bool Roster::has_veteran() const {
  return std::ranges::any_of(members_, [](const auto& entry) { return entry.second.veteran(); });
}

std::vector<Member*> Roster::seat(Instant now) {
  std::vector<Member*> seated;
  seat_claimants(true, seated);
  seat_claimants(false, seated);
  settled_ = settled_ || (members_.size() >= seats_.size() && !expects_more(now));
  auto vacant = std::ranges::find(seats_, nullptr);
  for (auto& [id, member] : members_) {
    if (settled_ && !member.node && vacant != seats_.end()) {
      member.node = Node(vacant - seats_.begin());
      *vacant = &member;
      seated.push_back(&member);
      vacant = std::find(vacant, seats_.end(), nullptr);
    }
  }
  return seated;
}

void Roster::seat_claimants(bool veterans, std::vector<Member*>& seated) {
  for (auto& [id, member] : members_) {
    const auto claim = static_cast<std::size_t>(member.join.node());
    if (!member.node && !member.standing_by && member.veteran() == veterans &&
        member.join.has_node() && claim < seats_.size() && seats_[claim] == nullptr) {
      member.node = Node(member.join.node());
      seats_[claim] = &member;
      seated.push_back(&member);
    }
  }
}

bool Roster::expects_more(Instant now) const {
  if (settled_ || now - last_arrival_ >= grace_) {
    return false;
  }
  for (Node node; node.value < std::ssize(seats_); node = node + 1) {
    if (at(node) == nullptr && !lost_.contains(node)) {
      return true;
    }
  }
  // When a whole job starts again, a spare's disk may have what it wrote while it was a node.
  return !has_veteran() && members_.size() < seats_.size() + spares_;
}

}  // namespace backstay::coordinator
