// The referee's checks that all ranks start from one state, and that a job has one history.

#include <algorithm>

#include "ckpt/wire.h"
#include "runtime/coordinator/coordinator.h"
#include "tests/simulation/referee.h"

namespace backstay::simulation {

void Referee::open_generation(std::int64_t epoch, const coordinator::Send& send) {
  count(Tally::generations);
  Term& term = terms_.at(epoch);
  const proto::Resume& resume = send.command.resume();
  const Generation generation(resume.lineage().generation());
  const Start start = term.restored;
  if (start && !genealogy_.is_on_line(line_of(term), *start)) {
    return fail(Invariant::one_history, "{}/{} is restored, and is not on the line of {}",
                start->generation, start->step, line_of(term));
  }
  if (!term.deposed_at) {
    check_promises(term, start);
  }
  if (!start) {
    check_start_from_nothing(term);
  }
  if (!genealogy_.parents.emplace(generation, start).second) {
    return fail(Invariant::one_history, "generation {} is opened twice", generation);
  }
  if (start && !has_late_rollback_ &&
      rank::batch_of(start->step, amendments_of(resume)) != genealogy_.states.at(*start).batch) {
    fail(Invariant::exact, "generation {} starts at another place in the data", generation);
  }
  amendments_[generation] = resume.amendments();
  if (!term.deposed_at) {
    check_rollbacks(generation);
    std::erase_if(promises_, [&](const Promise& promise) {
      // A state that looked sound may have pruned those before it.
      const bool is_pruned = term.may_go_back && promise.tier == ckpt::Tier::persistent &&
                             !store_.disk.has_whole(promise.id);
      return is_pruned || !genealogy_.is_on_line(generation, promise.id);
    });
  }
  term.known = term.generation = generation;
  term.opened_at = loop_.now();
  term.said_restored = term.may_go_back = term.salvaged = term.halted = term.has_resized = false;
  term.training = true;
  term.nodes.clear();
  for (const coordinator::AgentId agent : send.to) {
    term.nodes.push_back(term.members.at(agent).process);
  }
  if (!term.deposed_at) {
    std::erase_if(promises_, [](const Promise& each) { return each.tier == ckpt::Tier::memory; });
  }
  term.keeps_start = start && resume.stride() > 0;
}

// The latest history of which the coordinator can know.
Generation Referee::line_of(const Term& term) const {
  Generation line = term.known;
  if (term.generation == Generation()) {
    for (const Member& member : term.restorers) {
      line = std::max(line, member.generation);
    }
  }
  return line;
}

// The generation must obey the last rollback that was acknowledged, or a later one.
void Referee::check_rollbacks(Generation generation) {
  const auto same = [](const proto::Amendment& left, const proto::Amendment& right) {
    return left.after() == right.after() && left.skipped() == right.skipped() &&
           left.lr() == right.lr();
  };
  const auto is_obeyed = [&](const auto& entry) {
    return entry.first >= acknowledged_ && entry.first < generation &&
           std::ranges::equal(entry.second.amendments, amendments_.at(generation), same);
  };
  if (acknowledged_ != Generation() && std::ranges::none_of(rollbacks_, is_obeyed)) {
    fail(Invariant::one_history, "generation {} ignores rollback {}", generation, acknowledged_);
  }
}

void Referee::on_rollback_recorded(std::int64_t epoch, const coordinator::RecordRollback& order) {
  const ckpt::Lineage line = ckpt::from_proto(order.rollback.lineage());
  const Start target = line.ancestors.empty() ? Start() : line.ancestors.back();
  Term& term = terms_.at(epoch);
  loop_.trace(term.process->host, "records rollback {}", line.generation);
  genealogy_.parents[line.generation] = target;
  rollbacks_[line.generation] = {target, order.rollback.amendments()};
  term.known = line.generation;
  has_late_rollback_ = has_late_rollback_ || term.deposed_at;
}

void Referee::on_rollback_acknowledged(ckpt::CheckpointId target, double lr) {
  count(Tally::rollbacks);
  const auto record = std::find_if(rollbacks_.rbegin(), rollbacks_.rend(), [&](const auto& entry) {
    return entry.second.target == target && entry.second.amendments.rbegin()->lr() == lr;
  });
  if (record == rollbacks_.rend()) {
    return fail(Invariant::one_history, "a rollback is acknowledged, but is not in the store");
  }
  acknowledged_ = std::max(acknowledged_, record->first);
}

// The coordinator's generation has completed a step.
void Referee::check_alone(std::int64_t epoch) {
  const Term& term = terms_.at(epoch);
  for (auto later = terms_.upper_bound(epoch); later != terms_.end(); ++later) {
    const Term& rival = later->second;
    // A coordinator without the store can't tell that agents other than its absentees have begun a
    // job.
    const bool is_blind =
        term.process->host.storeless_until + coordinator::kLeaseLapse > loop_.now() &&
        std::ranges::any_of(rival.nodes,
                            [&](const Process* node) { return !term.absentees.contains(node); });
    // After a pause, it first looks at the lease, and must then miss its agents.
    const Instant awake = term.process->host.frozen_until + 1.5 * coordinator::kSilenceLimit;
    const Instant since = std::max(rival.opened_at, awake);
    if (!rival.nodes.empty() && !is_blind && loop_.now() - since > coordinator::kLeaseLapse) {
      fail(Invariant::one_history, "generation {} goes on beside generation {}", term.generation,
           rival.generation);
    }
  }
}

void Referee::on_rank_start(Generation generation, Rank rank, Step step, const Piece& piece,
                            std::int64_t pieces) {
  const Start start = genealogy_.parents.at(generation);
  const Piece due{start ? genealogy_.states.at(*start) : State(), scenario_.piece_of(rank), pieces};
  if (piece != due || step != (start ? start->step : Step(0))) {
    fail(Invariant::one_step_for_all, "rank {} starts generation {} from another state", rank,
         generation);
  }
}

void Referee::on_rank_step(ckpt::CheckpointId id, const State& state) {
  genealogy_.states.emplace(id, state);
}

}  // namespace backstay::simulation
