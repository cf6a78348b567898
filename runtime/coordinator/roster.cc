#include "runtime/coordinator/roster.h"

#include <algorithm>
#include <utility>

namespace backstay::coordinator {

Member& Roster::add(AgentId id, proto::Join join, Instant now) {
  Member& member = members_.emplace(id, Member{id, std::move(join), now}).first->second;
  if (member.join.has_seconds_left()) {
    member.deadline = now + Seconds(member.join.seconds_left());
  }
  if (member.join.has_node() && member.join.node() >= 0) {
    member.claim = Node(member.join.node());
  }
  member.generation = Generation(member.join.lineage().generation());
  for (const proto::ManifestHead& head : member.join.on_disk()) {
    note_saved(Generation(head.checkpoint().generation()));
  }
  last_arrival_ = now;
  return member;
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

std::optional<AgentId> Roster::earlier_self(const Member& member) const {
  const Member* holder =
      member.claim && member.claim->value < std::ssize(seats_) ? at(*member.claim) : nullptr;
  const bool is_same = holder != nullptr && holder->join.address() == member.join.address() &&
                       holder->join.pid() == member.join.pid();
  return is_same ? std::optional(holder->id) : std::nullopt;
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

std::vector<Member*> Roster::seat(Instant now, const Arbiter& arbiter) {
  std::vector<Member*> seated;
  const std::set<std::string> excluded = excluded_hosts(now);
  std::erase_if(reserved_, [&](const auto& entry) { return entry.second <= now; });
  seat_claimants(true, excluded, seated);
  seat_claimants(false, excluded, seated);
  settled_ = settled_ || (members_.size() >= seats_.size() && !expects_more(now));
  if (settled_) {
    seat_others(false, excluded, arbiter, seated);
    seat_others(true, excluded, arbiter, seated);
  }
  return seated;
}

void Roster::seat_claimants(bool veterans, const std::set<std::string>& excluded,
                            std::vector<Member*>& seated) {
  for (auto& [id, member] : members_) {
    if (!member.node && !member.standing_by && member.has_pieces() == veterans && member.claim &&
        member.claim->value < std::ssize(seats_) && at(*member.claim) == nullptr &&
        (veterans || !reserved_.contains(*member.claim)) &&
        !excluded.contains(member.join.host())) {
      place(member, *member.claim, seated);
    }
  }
}

void Roster::seat_others(bool with_pieces, const std::set<std::string>& excluded,
                         const Arbiter& arbiter, std::vector<Member*>& seated) {
  Node node;
  for (auto& [id, member] : members_) {
    while (node.value < std::ssize(seats_) && (at(node) != nullptr || reserved_.contains(node))) {
      node = node + 1;
    }
    if (node.value == std::ssize(seats_)) {
      return;
    }
    if (member.node || member.has_pieces() != with_pieces ||
        excluded.contains(member.join.host())) {
      continue;
    }
    const bool may_return = with_pieces && member.claim && member.claim->value < std::ssize(seats_);
    Member* const holder = may_return ? seats_[member.claim->value] : nullptr;
    const Member* mover = holder != nullptr ? holder : &member;
    if (holder != nullptr && holder->has_pieces()) {
      mover = arbiter(*holder, member);
    }
    if (mover == &member) {
      place(member, node, seated);
    } else if (mover != nullptr) {
      std::erase(seated, holder);
      place(*holder, node, seated);
      place(member, *member.claim, seated);
    }
  }
}

void Roster::place(Member& member, Node node, std::vector<Member*>& seated) {
  member.donor = false;
  member.generation = member.claim == node ? member.generation : Generation();
  member.node = member.claim = node;
  seats_[node.value] = &member;
  reserved_.erase(node);
  seated.push_back(&member);
}

void Roster::unseat(Member& member) {
  seats_[member.node->value] = nullptr;
  member.node.reset();
  member.standing_by = false;
}

void Roster::resize() {
  for (auto& [id, member] : members_) {
    member.generation = member.node ? Generation() : member.generation;
    if (member.node >= Node(spec_.nodes)) {
      unseat(member);
    }
  }
  seats_.resize(spec_.nodes);
  reserved_.clear();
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

bool Roster::awaits_replacement(const Member& holder) const {
  return holder.has_pieces() && std::ranges::none_of(members_, [&](const auto& entry) {
           return entry.second.claim == holder.node && entry.second.generation >= saved_;
         });
}

std::optional<Node> Roster::coordinator_node() const {
  for (const auto& [id, member] : members_) {
    if (member.node && member.join.hosts_coordinator()) {
      return member.node;
    }
  }
  return std::nullopt;
}

bool Roster::expects_more(Instant now) const {
  if (std::ranges::any_of(reserved_, [&](const auto& entry) { return entry.second > now; })) {
    return true;
  }
  if (settled_ || now - last_arrival_ >= grace_) {
    return false;
  }
  for (Node node; node.value < std::ssize(seats_); node = node + 1) {
    if (at(node) == nullptr ? !lost_.contains(node) : awaits_replacement(*at(node))) {
      return true;
    }
  }
  // When a whole job starts again, a spare's disk may have what it wrote while it was a node.
  return !has_veteran() && members_.size() < seats_.size() + spec_.spares;
}

}  // namespace backstay::coordinator
