#include "runtime/coordinator/roster.h"

#include <algorithm>
#include <utility>

namespace backstay::coordinator {

void Roster::add(AgentId id, proto::Join join, Instant now) {
  Member& member = members_.emplace(id, Member{id, std::move(join), now}).first->second;
  if (member.join.has_seconds_left()) {
    member.deadline = now + Seconds(member.join.seconds_left());
  }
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
  const std::set<std::string> excluded = excluded_hosts(now);
  seat_claimants(true, excluded, seated);
  seat_claimants(false, excluded, seated);
  settled_ = settled_ || (members_.size() >= seats_.size() && !expects_more(now));
  auto vacant = std::ranges::find(seats_, nullptr);
  for (auto& [id, member] : members_) {
    if (settled_ && !member.node && vacant != seats_.end() &&
        !excluded.contains(member.join.host())) {
      member.donor = false;
      member.node = Node(vacant - seats_.begin());
      *vacant = &member;
      seated.push_back(&member);
      vacant = std::find(vacant, seats_.end(), nullptr);
    }
  }
  return seated;
}

void Roster::seat_claimants(bool veterans, const std::set<std::string>& excluded,
                            std::vector<Member*>& seated) {
  for (auto& [id, member] : members_) {
    const auto claim = static_cast<std::size_t>(member.join.node());
    if (!member.node && !member.standing_by && !member.donor && member.veteran() == veterans &&
        member.join.has_node() && claim < seats_.size() && seats_[claim] == nullptr &&
        !excluded.contains(member.join.host())) {
      member.node = Node(member.join.node());
      seats_[claim] = &member;
      seated.push_back(&member);
    }
  }
}

void Roster::unseat(Member& member) {
  seats_[member.node->value] = nullptr;
  member.node.reset();
  member.standing_by = false;
}

void Roster::resize() {
  for (auto& [id, member] : members_) {
    member.donor = false;
    if (member.node >= Node(spec_.nodes)) {
      unseat(member);
    }
  }
  seats_.resize(spec_.nodes);
}

std::vector<Node> Roster::strike(const std::string& host, Instant now) {
  std::deque<Instant>& times = strikes_[host];
  times.push_back(now);
  if (std::ssize(times) > spec_.max_host_faults) {
    times.pop_front();
  }
  std::vector<Node> vacated;
  if (excluded_hosts(now).contains(host)) {
    for (auto& [id, member] : members_) {
      if (member.node && member.join.host() == host) {
        vacated.push_back(*member.node);
        unseat(member);
        member.donor = true;
      }
    }
  }
  return vacated;
}

std::set<std::string> Roster::excluded_hosts(Instant now) const {
  constexpr Seconds kMemory{60 * 60};
  std::set<std::string> hosts;
  for (const auto& [host, times] : strikes_) {
    if (!times.empty() && std::ssize(times) == spec_.max_host_faults &&
        now - times.front() < kMemory) {
      hosts.insert(host);
    }
  }
  const auto is_sound = [&](const auto& entry) {
    return !hosts.contains(entry.second.join.host());
  };
  if (!hosts.empty() && std::ranges::count_if(members_, is_sound) < spec_.fewest_nodes()) {
    hosts.clear();
  }
  return hosts;
}

int Roster::available(Instant now) const {
  const std::set<std::string> excluded = excluded_hosts(now);
  return static_cast<int>(std::ranges::count_if(members_, [&](const auto& entry) {
    return entry.second.node || !excluded.contains(entry.second.join.host());
  }));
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
  return !has_veteran() && members_.size() < seats_.size() + spec_.spares;
}

}  // namespace backstay::coordinator
