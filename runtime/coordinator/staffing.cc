// The coordinator's decisions on who is which node, and on how many there are.

#include <algorithm>
#include <utility>

#include "base/units.h"
#include "runtime/coordinator/coordinator.h"

namespace backstay::coordinator {
namespace {

using report::FaultKind;

constexpr Seconds kQuietWait{2};
// An agent that hangs up after hearing nothing for this long may only have given up on us.
constexpr Seconds kDoubtfulSilence = kSilenceLimit / 2;
// Such an agent has its memory still, and is likely on its way back.
constexpr Seconds kTimeToRejoin{2};
constexpr Seconds kRelayoutRetry{5};
constexpr Seconds kGrowthRetry{60};

// Why the agent can't be part of this job; empty if it can.
std::string refusal(const JobSpec& spec, const proto::Join& join) {
  const auto ours = terms_of(spec);
  std::map<std::string, std::string> theirs(join.terms().begin(), join.terms().end());
  if (is_of_another_launch(spec, join)) {
    return fmt::format("job {} is already running. Stop it, or use another --job-name", spec.name);
  }
  const std::string differences = describe_differences(ours, theirs);
  return differences.empty() ? "" : "the job's other nodes have other flags: " + differences;
}

}  // namespace

void Coordinator::admit(AgentId agent, const proto::Join& join) {
  if (const std::string reason = refusal(spec_, join); !reason.empty()) {
    return answer(agent, ExitStatus::bad_input, reason);
  }
  if (const auto earlier = roster_.earlier_self(roster_.add(agent, join, timeline_.now))) {
    actions_.emplace_back(Disconnect{*earlier});
    lose(*earlier, "broke its connection", {});
  }
  doubt_.note_return(join.address());
  last_generation_ = std::max(last_generation_, Generation(join.lineage().generation()));
  if (timeline_.lineage.generation == Generation()) {
    take_over_from(join);
  }
  fill_seats();
}

void Coordinator::take_over_from(const proto::Join& join) {
  budget_.reached(Step(join.highest_step()));
  budget_.inherit(join.fruitless_restarts());
  timeline_.newest = budget_.highest();
  if (const Generation generation(join.lineage().generation()); generation > adopted_) {
    adopted_ = generation;
    if (!roster_.settled() && join.nodes() != spec_.nodes && !spec_.sizes.empty()) {
      resize(static_cast<int>(join.nodes()));
    }
  }
  const Seconds unseen(join.seconds_since_loss());
  if (join.has_lost_node() && roster_.note_lost(Node(join.lost_node()))) {
    on_fault({FaultKind::node_lost, "went, and the coordinator with it", Node(join.lost_node())},
             unseen);
  } else if (join.lost_coordinator() && !fault_at_) {
    on_fault({FaultKind::coordinator_killed, "lost its coordinator"}, unseen);
  }
}

void Coordinator::fill_seats() {
  const auto arbiter = std::bind_front(&Coordinator::choose_mover, this);
  for (Member* member : roster_.seat(timeline_.now, arbiter)) {
    if (!member->veteran() || member->node != Node(member->join.node()) || member->standing_by) {
      actions_.emplace_back(
          report::NodeStarted{*member->node, member->join.pid(), member->join.host()});
    }
    vacate(*member->node);
    watchdog_.excuse(timeline_.now);
    recovery_.invite(*member);
  }
  for (auto& [id, member] : roster_.members()) {
    member.donor = member.donor && (!timeline_.training || replicas_.is_exposed());
    if (member.node || member.donor) {
      continue;
    }
    if (member.has_pieces() && !timeline_.training) {
      member.donor = true;
      recovery_.invite(member);
    } else if (roster_.settled() && !std::exchange(member.standing_by, true)) {
      member.generation = {};
      Send send{{id}};
      *send.command.mutable_standby() = standby_;
      actions_.emplace_back(std::move(send));
      actions_.emplace_back(report::SpareStarted{member.join.pid(), member.join.host()});
    }
  }
}

// The later of the two needn't have more to offer: the earlier may have the only replicas.
const Member* Coordinator::choose_mover(const Member& holder, const Member& other) const {
  if (holder.ready && other.ready && recovery_.all_are_ready()) {
    const auto without_holder = recovery_.newest_without(holder);
    const auto without_other = recovery_.newest_without(other);
    if (without_holder != without_other) {
      return without_holder > without_other ? &holder : &other;
    }
  } else if (timeline_.now - vacant_since_.value_or(timeline_.now) < spec_.join_timeout / 2) {
    // Not for ever: while a node is vacant, nothing finds a rank that is stuck in its start-up.
    return nullptr;
  }
  return holder.generation < other.generation ? &holder : &other;
}

void Coordinator::brief_spares(const SlotPlan& plan) {
  standby_.set_slots(std::int64_t{plan.slots + plan.replica_slots} * spec_.ranks_per_node);
  standby_.set_slot_bytes(state_bytes_ / spec_.ranks_per_node);
  Send send;
  *send.command.mutable_standby() = standby_;
  for (const auto& [id, member] : roster_.members()) {
    if (!member.node && member.standing_by) {
      send.to.push_back(id);
    }
  }
  actions_.emplace_back(std::move(send));
}

void Coordinator::drop_silent() {
  std::vector<AgentId> silent;
  for (const auto& [id, member] : roster_.members()) {
    if (timeline_.now - member.last_heard > kSilenceLimit) {
      silent.push_back(id);
    }
  }
  for (const AgentId id : silent) {
    actions_.emplace_back(Disconnect{id});
    lose(id, "was silent for " + format_duration(kSilenceLimit), kSilenceLimit);
  }
}

void Coordinator::lose(AgentId agent, const std::string& reason, Seconds unseen, FaultKind kind) {
  const Member* member = roster_.find(agent);
  if (member == nullptr) {
    return;
  }
  const bool may_live = timeline_.now - member->last_heard + member->unheard > kDoubtfulSilence;
  const bool gave_up = member->unheard > kDoubtfulSilence && unseen == Seconds();
  const bool was_donor = member->donor;
  const std::string host = member->join.host();
  if (may_live) {
    doubt_.note_absence(member->join.address(), timeline_.now);
    actions_.emplace_back(doubt_.demand(timeline_.now));
    ++cut_off_;
  }
  const auto node = roster_.remove(agent);
  if (node && gave_up) {
    roster_.reserve(*node, timeline_.now + kTimeToRejoin);
  }
  if (node) {
    vacate(*node);
    on_fault({kind, reason, node, std::nullopt, host}, unseen);
  } else if (was_donor && !timeline_.training) {
    donor_due_ = gave_up ? timeline_.now + kTimeToRejoin : donor_due_;
    end_generation();
  }
  // The others can likely reach each other, and would wait on this lease for ever.
  if (may_live && cut_off_ > roster_.members().size() && roster_.vacancies() > 0) {
    actions_.emplace_back(
        report::Warning{"the coordinator is cut off from most nodes, and gives up its office"});
    actions_.emplace_back(Abdicate{});
  }
}

void Coordinator::watch_office() {
  doubt_.note_missing_nodes(roster_.vacancies() > 0, timeline_.now);
  if (const auto order = doubt_.poll(timeline_.now)) {
    actions_.emplace_back(*order);
  }
  if (stopping_ && doubt_.unanswered_for(timeline_.now) > spec_.join_timeout) {
    throw Error(
        "the last step was not saved to the persistent tier: the lease there couldn't be renewed "
        "within --join-timeout");
  }
  if (timeline_.training && may_have_rival()) {
    actions_.emplace_back(report::Warning{
        "training waits for the persistent store, since the nodes that were cut off are enough to "
        "run the job, and may be doing so"});
    end_generation();
  }
}

bool Coordinator::may_have_rival() const {
  return doubt_.absentees() >= spec_.fewest_nodes() &&
         doubt_.unanswered_for(timeline_.now) > kLeaseLapse;
}

void Coordinator::vacate(Node node) {
  memory_.node_lost();
  replicas_.node_lost();
  disks_.node_lost(node);
}

void Coordinator::wait_for_nodes() {
  const int missing = roster_.vacancies();
  if (missing == 0) {
    vacant_since_.reset();
    said_waiting_ = false;
    return;
  }
  vacant_since_ = vacant_since_.value_or(timeline_.now);
  const Seconds waited = timeline_.now - *vacant_since_;
  if (waited >= kQuietWait && !std::exchange(said_waiting_, true)) {
    actions_.emplace_back(report::Waiting{missing});
  }
  if (waited >= spec_.join_timeout && !resize_at_) {
    stop(fmt::format("{} didn't join within --join-timeout", format_count(missing, "node")));
  }
  if (stopping_ && !roster_.expects_more(timeline_.now)) {
    // Only a node can upload.
    if (missing == spec_.nodes) {
      roster_.settle();
      fill_seats();
    }
    salvage();
  }
}

// Saves the newest step that the agents can put together, while no rank runs.
void Coordinator::salvage() {
  if (!recovery_.all_are_ready() || reversal_ || disks_.salvaging()) {
    return;
  }
  if (const auto plan = recovery_.plan_salvage()) {
    disks_.salvage(plan->first, plan->second);
  } else if (stopping_) {
    conclude_at(Step(0));
  } else {
    end_relayout();
  }
}

void Coordinator::review_size() {
  const int size = spec_.size_for(roster_.available(timeline_.now));
  if (size == 0 || size == spec_.nodes || stopping_) {
    resize_at_.reset();
    return;
  }
  resize_at_ = resize_at_.value_or(timeline_.now + spec_.resize_delay);
  const bool is_busy = timeline_.training ? disks_.halted() : size > spec_.nodes;
  if (timeline_.now >= *resize_at_ && !relayout_since_ && !is_busy &&
      !roster_.expects_more(timeline_.now) && may_choose_a_checkpoint()) {
    relayout_since_ = timeline_.now;
    if (timeline_.training) {
      disks_.close(std::nullopt);
    }
  }
}

// Only the persistent tier loads at another layout, so the state goes there first.
void Coordinator::advance_relayout() {
  if (const std::string error = disks_.closing_error(); !error.empty()) {
    if (!timeline_.training && timeline_.now - *relayout_since_ >= spec_.join_timeout) {
      return;
    }
    actions_.emplace_back(report::Warning{"the job can't change its layout yet: " + error});
    disks_.reopen();
    relayout_retry_at_ = timeline_.now + kRelayoutRetry;
    if (timeline_.training) {
      relayout_since_.reset();
      resize_at_ = timeline_.now + kGrowthRetry;
      end_generation();
    }
    return;
  }
  if (!timeline_.training && timeline_.now >= relayout_retry_at_) {
    salvage();
  }
  // A step that is stored already closes at once.
  if (const auto closed = disks_.closed(); closed && closed->step < spec_.last_step) {
    end_relayout();
  }
}

void Coordinator::end_relayout() {
  relayout_since_.reset();
  resize_at_.reset();
  disks_.reopen();
  const int size = spec_.size_for(roster_.available(timeline_.now));
  if (size == 0 || size == spec_.nodes) {
    return end_generation();
  }
  actions_.emplace_back(report::Resized{size});
  roster_.settle();
  resize(size);
  fill_seats();
}

void Coordinator::resize(int nodes) {
  for (Node node; node.value < spec_.nodes; node = node + 1) {
    vacate(node);
  }
  spec_.nodes = nodes;
  roster_.resize();
  recovery_.replan();
  end_generation();
}

}  // namespace backstay::coordinator
