#include "runtime/coordinator/recovery.h"

#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "ckpt/wire.h"

namespace backstay::coordinator {

using ckpt::CheckpointId;

void Recovery::restart() {
  // What looked like damage may have been this fault.
  unusable_.clear();
  first_problem_.clear();
  next_attempt();
}

void Recovery::next_attempt() {
  ++attempt_;
  launched_ = false;
  awaited_.clear();
  outcome_.reset();
  for (auto& [id, member] : roster_.members()) {
    member.ready.reset();
    if (member.node || member.donor) {
      ask(member);
    }
  }
}

void Recovery::invite(const Member& member) {
  // What it has answered as a donor, or is about to, must not pass for a node's answer. And
  // a donor that comes late may have a newer checkpoint than the one that is being loaded.
  if (member.ready || awaited_.contains(member.id) || outcome_ || (launched_ && member.node)) {
    next_attempt();
  } else {
    ask(member);
  }
}

void Recovery::ask(const Member& member) {
  Send send{{member.id}};
  send.command.mutable_prepare()->set_attempt(attempt_);
  send.command.mutable_prepare()->set_node(member.node.value_or(Node()).value);
  send.command.mutable_prepare()->set_nodes(timeline_.spec.nodes);
  send.command.mutable_prepare()->set_donor(member.donor);
  awaited_.insert(member.id);
  actions_.emplace_back(std::move(send));
}

void Recovery::launch(const proto::Streak& streak) {
  Send send{roster_.seated()};
  proto::Launch& launch = *send.command.mutable_launch();
  launch.set_attempt(attempt_);
  *launch.mutable_streak() = streak;
  *launch.mutable_rendezvous() = roster_.at(Node(0))->ready->rendezvous();
  for (const AgentId id : send.to) {
    launches_ = std::max(launches_, roster_.find(id)->join.launches());
    awaited_.insert(id);
  }
  if (const auto node = roster_.coordinator_node()) {
    launch.set_coordinator_node(node->value);
  }
  launch.set_restarts(launches_++);
  launched_ = true;
  exited_ = 0;
  actions_.emplace_back(std::move(send));
}

void Recovery::on_ready(Member& member, const proto::Ready& ready) {
  if (ready.attempt() == attempt_ && awaited_.erase(member.id) > 0) {
    member.ready = ready;
    // As a spare it is not asked again, and its disk may have the only copies.
    if (member.donor) {
      *member.join.mutable_on_disk() = ready.on_disk();
    }
  }
}

// Its commit may prune what is being loaded, and must not be left behind by the next generation.
void Recovery::on_saved(CheckpointId id) {
  const bool is_listed = timeline_.spec.interval(ckpt::Tier::memory).on();
  if (outcome_ ? id > outcome_->checkpoint : !is_listed) {
    next_attempt();
  }
}

bool Recovery::advance(const proto::Streak& streak) {
  const JobSpec& spec = timeline_.spec;
  if (outcome_ || !all_are_ready() || !roster_.settled() || roster_.vacancies() > 0) {
    return true;
  }
  if (spec.runs_script() && !launched_) {
    launch(streak);
    return true;
  }
  const Inventory inventory = take_inventory();
  auto id = inventory.newest(line_of(inventory), unusable_, before_);
  const SlotPlan plan = fit_slots();
  Placement placement = place(plan.replicas);
  const auto needs_resharding = [&](CheckpointId each) {
    return inventory.ranks_of(each) != placement.pieces() || of_other_layouts_.contains(each);
  };
  while (id && needs_resharding(*id) && !inventory.is_persistent(*id)) {
    // On the way back from damage, such a step is passed over.
    if (unusable_.empty()) {
      return false;
    }
    unusable_.insert(*id);
    id = inventory.newest(line_of(inventory), unusable_, before_);
  }
  if (!id) {
    check_start_from_nothing();
  }
  outcome_ = Outcome{line_of(inventory), id, {}, plan, std::move(placement)};
  if (id) {
    const ckpt::Lineage kept = outcome_->lineage.branch(Generation(), id);
    outcome_->replicated = inventory.best_replicated(kept, plan.replicas + 1);
    outcome_->on_local_disks = inventory.newest_local(kept);
  }
  loaded_ = 0;
  all_whole_ = true;
  for (int node = 0; node < spec.nodes; ++node) {
    const Member& member = *roster_.at(Node(node));
    outcome_->state_bytes = std::max(outcome_->state_bytes, member.ready->state_bytes());
    Send send{{member.id}};
    proto::Restore& restore = *send.command.mutable_restore();
    restore.set_attempt(attempt_);
    restore.set_slots(outcome_->plan.slots);
    restore.set_pieces(outcome_->placement.pieces());
    if (id) {
      *restore.mutable_checkpoint() = ckpt::to_proto(*id);
      restore.set_may_reshard(inventory.is_persistent(*id));
      restore.set_saved_pieces(inventory.ranks_of(*id));
      for (const Rank piece : outcome_->placement.pieces_of(Node(node))) {
        *restore.add_fetches() = inventory.fetch(*id, piece, member.join.address());
      }
    }
    actions_.emplace_back(std::move(send));
  }
  return true;
}

std::optional<Recovery::Outcome> Recovery::on_loaded(const proto::Loaded& loaded) {
  if (!outcome_ || loaded.attempt() != attempt_) {
    return std::nullopt;
  }
  for (const std::string& problem : loaded.problems()) {
    actions_.emplace_back(report::Warning{problem});
    first_problem_ = first_problem_.empty() ? problem : first_problem_;
  }
  for (const int tier : loaded.tiers()) {
    outcome_->sources.insert(static_cast<ckpt::Tier>(tier));
  }
  if (loaded.other_layout() && of_other_layouts_.insert(*outcome_->checkpoint).second) {
    next_attempt();
    return std::nullopt;
  }
  all_whole_ = all_whole_ && loaded.whole();
  if (++loaded_ < timeline_.spec.nodes) {
    return std::nullopt;
  }
  if (all_whole_) {
    before_.reset();
    return std::exchange(outcome_, std::nullopt);
  }
  actions_.emplace_back(report::Warning{fmt::format(
      "step {} can't be restored; looking for an older one", outcome_->checkpoint->step)});
  unusable_.insert(*outcome_->checkpoint);
  next_attempt();
  return std::nullopt;
}

std::optional<std::pair<ckpt::ManifestHead, Assignment>> Recovery::plan_salvage() const {
  const JobSpec& spec = timeline_.spec;
  const Inventory inventory = take_inventory();
  const auto id = inventory.newest(line_of(inventory), unusable_, before_);
  if (!id || roster_.vacancies() == spec.nodes) {
    return std::nullopt;
  }
  ckpt::ManifestHead head{*id, line_of(inventory), inventory.ranks_of(*id)};
  head.recipe = spec.recipe;
  head.loss = timeline_.loss_at(id->step);
  Assignment assignment;
  std::map<std::string, Node> nodes;
  for (const auto& [agent, member] : roster_.members()) {
    if (member.node) {
      nodes[member.join.address()] = *member.node;
    }
  }
  for (Rank piece; piece.value < head.ranks; piece = piece + 1) {
    // The node that has the nearest copy or, if it is only in the store, any.
    const auto holder = nodes.find(inventory.fetch(*id, piece, "").sources(0).address());
    const auto& [address, node] = holder != nodes.end() ? *holder : *nodes.begin();
    assignment[node].push_back(inventory.fetch(*id, piece, address));
  }
  return std::pair(std::move(head), std::move(assignment));
}

std::optional<CheckpointId> Recovery::newest_without(const Member& member) const {
  const Inventory inventory = take_inventory(&member);
  return inventory.newest(line_of(inventory), unusable_, before_);
}

Inventory Recovery::take_inventory(const Member* emptied) const {
  Inventory inventory;
  inventory.add_lineage({timeline_.imported});
  for (const auto& [id, member] : roster_.members()) {
    const std::string& address = member.join.address();
    inventory.add_lineage(ckpt::from_proto(member.join.lineage()));
    for (const auto& head : member.ready ? member.ready->on_disk() : member.join.on_disk()) {
      inventory.add_local(ckpt::from_proto(head), address);
    }
    if (!member.ready || &member == emptied) {
      continue;
    }
    for (const proto::Ready::InMemory& piece : member.ready->in_memory()) {
      inventory.add(ckpt::from_proto(piece.checkpoint()), piece.pieces(), Rank(piece.rank()),
                    static_cast<ckpt::Tier>(piece.tier()), address);
    }
  }
  disks_.list_into(inventory);
  return inventory;
}

// A new coordinator adopts the latest history that it can find, and then keeps to its own.
ckpt::Lineage Recovery::line_of(const Inventory& inventory) const {
  const bool has_own = timeline_.lineage.generation != Generation();
  return history_.latest(has_own ? timeline_.lineage : inventory.latest_lineage());
}

Placement Recovery::place(int replicas) const {
  std::vector<NodeRoles> nodes;
  for (int node = 0; node < timeline_.spec.nodes; ++node) {
    const Member& member = *roster_.at(Node(node));
    NodeRoles& roles = nodes.emplace_back(NodeRoles{member.join.host(), member.join.address()});
    for (const proto::Ready::Role& role : member.ready->roles()) {
      roles.pieces.emplace_back(role.piece());
      roles.groups.insert(role.group());
    }
  }
  return {std::move(nodes), replicas};
}

SlotPlan Recovery::fit_slots() {
  if (plan_) {
    return *plan_;
  }
  const proto::Ready* tightest = nullptr;
  const auto room = [](const proto::Ready& ready) {
    return static_cast<double>(ready.memory_budget()) /
           static_cast<double>(ready.state_bytes() + 1);
  };
  for (int node = 0; node < timeline_.spec.nodes; ++node) {
    const proto::Ready& ready = *roster_.at(Node(node))->ready;
    tightest = tightest == nullptr || room(ready) < room(*tightest) ? &ready : tightest;
  }
  plan_ = plan_slots(timeline_.spec, tightest->state_bytes(), tightest->memory_budget(),
                     place(timeline_.spec.wanted_replicas()).sends_any());
  if (!roster_.has_veteran()) {
    actions_.emplace_back(
        report::Planned{plan_->slots, plan_->replica_slots, tightest->state_bytes()});
  }
  if (!plan_->concession.empty()) {
    actions_.emplace_back(report::Warning{plan_->concession});
  }
  return *plan_;
}

void Recovery::check_start_from_nothing() const {
  if (!disks_.has_committed()) {
    return;
  }
  if (before_) {
    throw Error(
        "the numbers go bad again and again, and no checkpoint on disk is older than step {}. Try "
        "`backstay rollback` with --lr or --skip-steps",
        *before_);
  }
  throw Error(
      "this job has saved to disk before, but no checkpoint is usable now: {}. Nothing was "
      "deleted. Bring the files back, or start over under another --job-name",
      first_problem_.empty() ? "none has all of its pieces" : first_problem_);
}

}  // namespace backstay::coordinator
