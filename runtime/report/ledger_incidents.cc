// How the ledger books all that interrupts a job: launches, faults, restores and ends.

#include <algorithm>
#include <utility>

#include "runtime/report/ledger.h"

namespace backstay::report {

void Ledger::on_launch(double launched) {
  if (mode_ == Mode::down) {
    settle(std::min(launched, now_));
    mode_ = Mode::starting;
    account_.failure.clear();
  } else if (!takeover_) {
    // A command that was running already says nothing of when the job came back.
    takeover_ = {last_heard_, launched > last_heard_ ? std::min(launched, now_) : now_, now_};
  }
}

// No agent has told of losing its coordinator, so none outlived it.
void Ledger::presume_restart() {
  const auto takeover = std::exchange(takeover_, std::nullopt);
  if (!takeover) {
    return;
  }
  if (mode_ != Mode::recovering) {
    open_incident("restart", "every process ended without warning").time = takeover->last_heard;
  }
  settle(takeover->last_heard);
  book(takeover->launched, Cause::not_running);
  mode_ = Mode::starting;
  commits_[0] = commits_[1] = {};
}

void Ledger::on_fault(const Fault& fault) {
  const auto known = nodes_.find(fault.node.value_or(Node(-1)));
  const std::string host =
      fault.host.empty() && known != nodes_.end() ? known->second.host : fault.host;
  const auto blame = [&](Incident& incident) {
    incident.kind = name_of(fault.kind);
    incident.reason = fault.reason;
    incident.node = fault.node;
    incident.rank = fault.rank;
    incident.host = host;
  };
  if (fault.kind == FaultKind::rank_slow && !fault.unseen) {
    return blame(account_.incidents.emplace_back(
        Incident{.time = now_,
                 .step = step_,
                 .blamed = host.empty() ? std::set<std::string>() : std::set{host}}));
  }
  if (mode_ == Mode::down) {
    on_launch(now_);
  }
  const bool ended_the_coordinator =
      takeover_ && now_ - fault.unseen.value_or(Seconds(now_)).count() <= takeover_->time + 1 &&
      (fault.kind == FaultKind::node_lost || fault.kind == FaultKind::coordinator_killed);
  if (!ended_the_coordinator) {
    presume_restart();
  }
  if (mode_ != Mode::recovering) {
    const double struck = time_of(fault);
    if (mode_ == Mode::starting) {
      book(struck, Cause::start_up);
    }
    strike_ = {struck, now_};
    blame(open_incident("", ""));
    account_.incidents.back().time = struck;
  } else if (account_.incidents[incident_].kind == name_of(FaultKind::link_lost) && fault.node &&
             fault.kind != FaultKind::link_lost) {
    // The broken link was only this fault's first sign.
    blame(account_.incidents[incident_]);
  }
  if (!host.empty() && fault.kind != FaultKind::link_lost) {
    account_.incidents[incident_].blamed.insert(host);
  }
  mode_ = Mode::recovering;
  takeover_.reset();
}

// The earliest that there is evidence for.
double Ledger::time_of(const Fault& fault) const {
  double struck =
      std::min(now_ - fault.unseen.value_or(Seconds()).count(), injected_at_.value_or(now_));
  if (mode_ == Mode::training && (takeover_ || !fault.unseen)) {
    // By then another step would have been logged.
    struck = std::min(struck, booked_ + step_time_.count());
  }
  return std::max(struck, booked_);
}

void Ledger::on_restore(const Restored& restored) {
  if (mode_ == Mode::down) {
    on_launch(now_);
  }
  presume_restart();
  if (mode_ == Mode::training) {
    interrupt("restart", "the ranks were restarted");
  }
  if (strike_ && restored.downtime) {
    strike_->struck = std::min(strike_->struck, now_ - restored.downtime->count());
  }
  settle(now_);
  lead_in_ = mode_ == Mode::starting ? Cause::start_up : Cause::recovery;
  launch_step_ = mode_ == Mode::starting ? restored.step : std::min(launch_step_, restored.step);
  if (is_open_) {
    Incident& incident = account_.incidents[incident_];
    incident.restored = restored.step;
    incident.sources = restored.sources;
    incident.redone_steps += std::max<std::int64_t>(0, step_ - restored.step);
  }
  for (std::vector<Step>& steps : commits_) {
    std::erase_if(steps, [&](Step step) { return step > restored.step; });
  }
  if (restored.step > Step(0)) {
    commits_[0] = {restored.step};
  }
  step_ = restored.step;
  highest_ = std::max(highest_, step_);
  mode_ = Mode::training;
  saved_at_.reset();
  injected_at_.reset();
}

void Ledger::on_rollback(const RolledBack& rollback) {
  if (mode_ == Mode::down) {
    settle(now_);
    open_incident("rollback", describe(rollback));
  } else {
    interrupt("rollback", describe(rollback));
  }
  account_.incidents[incident_].redone_steps += std::max<std::int64_t>(0, step_ - rollback.step);
  step_ = rollback.step;
  abandon_after(step_);
  for (std::vector<Step>& steps : commits_) {
    std::erase_if(steps, [&](Step step) { return step > rollback.step; });
  }
}

void Ledger::on_end(JobState state, Step step, const std::string& reason) {
  presume_restart();
  const std::string stop_reason = std::exchange(stop_reason_, "");
  if (state != JobState::finished && mode_ != Mode::recovering) {
    const bool failed = state == JobState::failed;
    open_incident(failed ? "failure" : "stop", failed ? reason : stop_reason).time = booked_;
  }
  if (mode_ == Mode::training && state != JobState::failed) {
    // A script does as it likes between its last save and its exit.
    book(state == JobState::finished ? saved_at_.value_or(now_) : now_, Cause::checkpoint_stalls);
    book(now_, Cause::start_up);
  }
  settle(now_);
  // A stop with nothing new to save leaves the job where it was.
  if (step > Step(0)) {
    if (is_open_) {
      account_.incidents[incident_].redone_steps += std::max<std::int64_t>(0, step_ - step);
    }
    step_ = step;
  }
  is_open_ = is_open_ && state != JobState::finished;
  mode_ = Mode::down;
  commits_[0] = commits_[1] = {};
  account_.status.state = state;
  account_.failure = reason;
}

// Training has ended by a decision, and not by a fault.
void Ledger::interrupt(const std::string& kind, const std::string& reason) {
  presume_restart();
  if (mode_ == Mode::recovering) {
    return;
  }
  if (mode_ != Mode::training) {
    settle(now_);
  }
  open_incident(kind, reason);
  book(saved_at_.value_or(booked_), Cause::checkpoint_stalls);
  mode_ = Mode::recovering;
}

Incident& Ledger::open_incident(const std::string& kind, const std::string& reason) {
  incident_ = static_cast<std::int32_t>(account_.incidents.size());
  is_open_ = true;
  return account_.incidents.emplace_back(Incident{now_, step_, kind, reason});
}

}  // namespace backstay::report
