// The referee's checks that each tier keeps what it has committed.

#include <algorithm>

#include "tests/simulation/referee.h"

namespace backstay::simulation {

using ckpt::CheckpointId;
using ckpt::Tier;

void Referee::promise(std::int64_t epoch, const report::Committed& commit) {
  Term& term = terms_.at(epoch);
  term.knows_of_commit = term.knows_of_commit || commit.tier >= Tier::local;
  const bool is_given_up = term.has_resized && commit.tier < Tier::local;
  if (term.deposed_at || is_given_up || commit.tier == Tier::persistent) {
    return;
  }
  Promise promise{commit.tier, *genealogy_.at(term.generation, commit.step)};
  for (const Process* node : term.nodes) {
    promise.holders[node->host.number] = enlisted_.at(node);
  }
  if (commit.tier != Tier::memory && scenario_.spec.interval(Tier::replica).on()) {
    promise.losses = std::min(scenario_.spec.replicas, static_cast<int>(term.nodes.size()) - 1);
  }
  std::erase_if(promises_, [&](const Promise& older) { return older.tier == commit.tier; });
  promises_.push_back(std::move(promise));
}

void Referee::on_manifest(std::int64_t epoch, CheckpointId id) {
  Term& term = terms_.at(epoch);
  const Disk::Folder& folder = store_.disk.folders.at(id);
  term.known = std::max(term.known, folder.head->lineage.generation);
  if (term.deposed_at) {
    has_late_last_step_ = has_late_last_step_ || id.step == scenario_.spec.last_step;
    return;
  }
  const auto is_right = [&](const auto& file) {
    return !file.second.piece || file.second.piece->state == genealogy_.states.at(id);
  };
  if (!folder.is_whole() || std::ssize(folder.head->ranks_here) != folder.head->ranks ||
      !std::ranges::all_of(folder.files, is_right)) {
    fail(Invariant::durable, "{}/{} is committed without its pieces", id.generation, id.step);
  }
  promises_.push_back({Tier::persistent, id});
}

void Referee::on_late_removal(CheckpointId id) {
  std::erase_if(promises_, [&](const Promise& promise) { return promise.id <= id; });
}

void Referee::on_stored_lost(const Host& host, CheckpointId id) {
  const auto is_it = [&](const Promise& promise) {
    return promise.tier == Tier::persistent && promise.id == id;
  };
  if (std::ranges::none_of(promises_, is_it)) {
    return;
  }
  const auto replaces = [&](const auto& entry) {
    return entry.second.is_whole() && entry.first > id;
  };
  if (std::ranges::none_of(store_.disk.folders, replaces)) {
    fail(Invariant::keep_the_old, "{} destroys {}/{}, and the store has nothing newer", host.name,
         id.generation, id.step);
  }
}

// Whether the hosts that it has lost are few enough for its tier. A host that nothing has troubled
// doesn't count as lost, whatever the coordinator has made of it.
bool Referee::stands(const Promise& promise, const Term& term) const {
  // A job that starts again doesn't wait for agents beyond those that it was told of.
  const bool has_extras = agent_hosts_ > scenario_.spec.nodes + scenario_.spec.spares;
  const auto is_lost = [&](const auto& holder) {
    const auto& [number, then] = holder;
    const HostRecord& now = hosts_.at(number);
    const auto member = std::ranges::find(
        term.restorers, number, [](const Member& each) { return each.process->host.number; });
    const bool is_here = member != term.restorers.end();
    if (promise.tier == Tier::local) {
      return now.disk != then.disk || (!is_here && (now.troubled || has_extras));
    }
    const bool is_gone = now.memory != then.memory || !is_here || !member->ready;
    return is_gone && (now.troubled || now.deaths != then.deaths);
  };
  return std::ranges::count_if(promise.holders, is_lost) <= promise.losses;
}

void Referee::check_promises(const Term& term, Start start, Tier last) {
  // A copy that is out of reach is taken for damaged.
  if (term.may_go_back || unreachable_at_ >= term.opened_at) {
    return;
  }
  const Generation line = std::max(line_of(term), term.generation);
  const bool is_rolled_back = rollbacks_.contains(line);
  for (const Promise& promise : promises_) {
    const bool is_abandoned = !genealogy_.is_on_line(line, promise.id) &&
                              (is_rolled_back || line > promise.id.generation);
    if (promise.id.step > (start ? start->step : Step(0)) && !is_abandoned &&
        promise.tier <= last && stands(promise, term)) {
      fail(Invariant::keep_the_old, "the {} tier committed {}/{}, but the job is back at step {}",
           name_of(promise.tier), promise.id.generation, promise.id.step,
           start ? start->step : Step(0));
    }
  }
}

// The job stops or changes size, and its agents give up their memory.
void Referee::check_closing_save(Term& term) {
  if (term.deposed_at) {
    return;
  }
  if (!std::exchange(term.salvaged, false)) {
    term.note_restorers();
  }
  std::erase_if(term.restorers, [&](const Member& restorer) {
    return std::ranges::none_of(
        term.members, [&](const auto& entry) { return entry.second.process == restorer.process; });
  });
  Start saved;
  for (const auto& [id, folder] : store_.disk.folders) {
    saved = folder.is_whole() && genealogy_.is_on_line(line_of(term), id) ? id : saved;
  }
  // Ranks may have gone past the step that was agreed.
  if (!std::exchange(term.halted, false)) {
    check_promises(term, saved, Tier::replica);
  }
  term.has_resized = true;
  std::erase_if(promises_, [](const Promise& promise) { return promise.tier < Tier::local; });
}

void Referee::check_start_from_nothing(const Term& term) {
  if (term.knows_of_commit) {
    fail(Invariant::never_start_over, "the job has committed to disk, and starts from step 0");
  } else if (!term.said_restored && !term.deposed_at && !genealogy_.states.empty()) {
    fail(Invariant::never_start_over, "the job starts again from step 0, and doesn't say so");
  }
}

}  // namespace backstay::simulation
