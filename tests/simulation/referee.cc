#include "tests/simulation/referee.h"

#include "base/error.h"
#include "base/overloaded.h"
#include "ckpt/wire.h"

namespace backstay::simulation {

using coordinator::AgentId;
using report::FaultKind;

void Referee::rule_against(Invariant invariant, const std::string& how) {
  if (!std::exchange(has_ruled_, true)) {
    ruling_.violation = fmt::format("\"{}\" at {:.4f}: {}", name_of(invariant),
                                    loop_.now().time_since_epoch().count(), how);
  }
}

void Referee::on_no_coordinator(const Host& host, Instant searching_since) {
  // The search's timeout goes by the wall clock.
  harmed_ = harmed_ || host.frozen_until > searching_since;
  if (!harmed_) {
    fail(Invariant::never_kill_healthy, "{} gave up looking for a coordinator", host.name);
  }
}

void Referee::on_backlog(const Host& host, std::size_t tasks) {
  constexpr std::size_t kLongestBacklog = 16;
  if (tasks > kLongestBacklog) {
    fail(Invariant::bounded, "a thread on {} has {} tasks waiting", host.name, tasks);
  }
}

void Referee::on_office_taken(std::int64_t epoch, const Process& process) {
  count(Tally::epochs);
  terms_[epoch].process = &process;
  terms_[epoch].opened_at = loop_.now();
  if (epoch > 1) {
    Term& last = terms_.at(epoch - 1);
    last.deposed_at = loop_.now();
    // Unless its streams have closed, its agents don't know to come.
    for (const auto& [agent, member] : last.members) {
      if (last.process->alive || last.process->vanished) {
        on_trouble(member.process->host);
      }
    }
  }
}

void Referee::on_inheritance(std::int64_t epoch) {
  Term& term = terms_.at(epoch);
  term.known = rollbacks_.empty() ? Generation() : rollbacks_.rbegin()->first;
  for (const auto& [id, folder] : store_.disk.folders) {
    if (folder.head) {
      term.known = std::max(term.known, folder.head->lineage.generation);
    }
  }
  term.knows_of_commit = store_.marked_committed;
}

void Referee::on_report(std::int64_t epoch, AgentId agent, const Process& process,
                        const proto::Report& report) {
  Term& term = terms_.at(epoch);
  if (report.has_join()) {
    Generation latest(report.join().lineage().generation());
    for (const proto::ManifestHead& head : report.join().on_disk()) {
      latest = std::max(latest, Generation(head.lineage().generation()));
    }
    term.members[agent] = {&process, latest};
    term.absentees.erase(&process);
  } else if (report.has_ready() && term.members.contains(agent)) {
    term.members.at(agent).ready = true;
  }
}

void Referee::on_dropped(std::int64_t epoch, AgentId agent) {
  Term& term = terms_.at(epoch);
  const auto dropped = term.members.extract(agent);
  const auto is_it = [&](const auto& each) {
    return each.second.process == dropped.mapped().process;
  };
  if (dropped && std::ranges::none_of(term.members, is_it)) {
    term.absentees.insert(dropped.mapped().process);
  }
}

void Referee::on_gone(std::int64_t epoch, AgentId agent) {
  terms_.at(epoch).members.erase(agent);
}

void Referee::on_send(std::int64_t epoch, const coordinator::Send& send) {
  Term& term = terms_.at(epoch);
  const proto::Command& command = send.command;
  if (command.has_prepare()) {
    term.training = false;
    if (const auto member = term.members.find(send.to.front()); member != term.members.end()) {
      member->second.ready = false;
    }
  } else if (command.has_restore()) {
    const proto::Restore& order = command.restore();
    term.restored = order.has_checkpoint() ? Start(ckpt::from_proto(order.checkpoint())) : Start();
    term.note_restorers();
  } else if (command.copy().tier() == proto::PERSISTENT && !term.training) {
    term.note_restorers();
    term.salvaged = true;
  } else if (command.has_halt()) {
    term.halted = true;
  } else if (command.has_resume()) {
    open_generation(epoch, send);
  } else if (command.has_exit() && send.to.size() == 1 && command.exit().status() != 0) {
    term.members.erase(send.to.front());
  }
}

void Referee::on_event(std::int64_t epoch, const report::Event& event) {
  Term& term = terms_.at(epoch);
  const auto check_saved = [&](Step step) {
    const auto is_it = [&](const auto& entry) {
      return entry.first.step == step && entry.second.is_whole();
    };
    if (step > Step(0) && !term.deposed_at && std::ranges::none_of(store_.disk.folders, is_it)) {
      fail(Invariant::durable, "the job ends at step {}, which the store doesn't have", step);
    }
  };
  std::visit(Overloaded{
                 [&](const report::Fault& fault) { on_fault(term, fault); },
                 [&](const report::StepDone&) { on_step(epoch); },
                 [&](const report::Committed& commit) { promise(epoch, commit); },
                 [&](const report::Restored&) { term.said_restored = true; },
                 [&](const report::Stopped& stop) {
                   check_saved(stop.step);
                   check_closing_save(term);
                 },
                 [&](const report::Finished& finish) { check_saved(finish.step); },
                 [&](const report::Resized&) {
                   count(Tally::resizes);
                   check_closing_save(term);
                 },
                 [&](const report::Excluded&) { count(Tally::exclusions); },
                 [](const auto&) {},
             },
             event);
}

void Referee::on_step(std::int64_t epoch) {
  Term& term = terms_.at(epoch);
  check_alone(epoch);
  if (std::exchange(term.keeps_start, false)) {
    promise(epoch, {genealogy_.parents.at(term.generation)->step, ckpt::Tier::memory});
  }
}

void Referee::on_fault(Term& term, const report::Fault& fault) {
  count(Tally::faults);
  const bool is_in_data = (fault.kind == FaultKind::nan && scenario_.nan_batch) ||
                          (fault.kind == FaultKind::loss_spike && scenario_.spiky_batch);
  harmed_ = harmed_ || is_in_data;
  if (!harmed_) {
    fail(Invariant::never_kill_healthy, "{} {}", culprit_of(fault), fault.reason);
  }
  if (fault.kind == FaultKind::nan) {
    term.may_go_back = ++term.rejections > 1;
  }
}

void Referee::on_close(std::int64_t epoch, const proto::Exit& exit) {
  Term& term = terms_.at(epoch);
  const ExitStatus status{exit.status()};
  if (term.deposed_at || has_ruled_ || status == ExitStatus::requeue) {
    return;
  }
  status == ExitStatus::finished ? on_finish(term) : on_failure(term, exit.message());
}

void Referee::on_finish(Term& term) {
  if (!term.salvaged) {
    term.note_restorers();
  }
  const Generation line = line_of(term);
  const Start last = genealogy_.at(line, scenario_.spec.last_step);
  if (!store_.disk.has_whole(*last) && !has_late_last_step_) {
    return fail(Invariant::one_history, "the job finishes, but the store lacks {}/{}",
                last->generation, last->step);
  }
  if (!rollbacks_.contains(line)) {
    check_rollbacks(line);
  }
  const auto is_kept = [](const auto& entry) { return entry.second.head && !entry.second.pinned; };
  const auto kept = std::ranges::count_if(store_.disk.folders, is_kept);
  if (!harmed_ && !storage_failed_ && rollbacks_.empty() && kept > scenario_.spec.keep) {
    fail(Invariant::bounded, "the store is left with {} checkpoints", kept);
  }
  count(Tally::finished);
  has_ruled_ = true;
}

// A failure that running the job again may cure doesn't end the run.
void Referee::on_failure(Term& term, const std::string& message) {
  const auto says = [&](const char* words) { return message.find(words) != std::string::npos; };
  bool is_final = false;
  if (says("backstay rollback") && term.rejections > 1) {
    is_final = true;
  } else if (says("no checkpoint is usable")) {
    term.note_restorers();
    check_promises(term, std::nullopt);
    const auto is_usable = [&](const auto& entry) {
      return entry.second.is_whole() && genealogy_.is_on_line(line_of(term), entry.first);
    };
    is_final = std::ranges::none_of(store_.disk.folders, is_usable);
  } else if (!says("was not saved to the persistent tier") || !(harmed_ || storage_failed_)) {
    fail(Invariant::finishes, "the job fails: {}", message);
  }
  if (is_final && !has_ruled_) {
    count(Tally::gave_up);
    has_ruled_ = true;
  }
}

}  // namespace backstay::simulation
