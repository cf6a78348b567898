#include "runtime/report/ledger.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "runtime/report/event_log.h"
#include "runtime/report/event_reader.h"

namespace backstay::report {
namespace {

// Reports come in bunches, but a coordinator that is held up for longer than this is replaced.
constexpr Seconds kLongestDelay{5};

void keep_up_to(std::vector<LossPoint>& points, Step step) {
  points.erase(std::ranges::upper_bound(points, step, {}, &LossPoint::step), points.end());
}

std::vector<HostRecord> rank_hosts(const std::vector<Incident>& incidents) {
  std::map<std::string, HostRecord> by_name;
  for (const Incident& incident : incidents) {
    for (const std::string& host : incident.blamed) {
      HostRecord& record = by_name.try_emplace(host, HostRecord{host}).first->second;
      ++record.incidents;
      record.cost += host == incident.host ? incident.cost.total() : Seconds();
    }
  }
  std::vector<HostRecord> hosts;
  hosts.reserve(by_name.size());
  for (auto& [name, record] : by_name) {
    hosts.push_back(std::move(record));
  }
  std::ranges::stable_sort(hosts, std::greater(), [](const HostRecord& record) {
    return std::pair(record.incidents, record.cost);
  });
  return hosts;
}

}  // namespace

Seconds TimeByCause::total() const {
  return std::accumulate(begin(), end(), Seconds());
}

void Ledger::add(const Event& event, double unix_time) {
  if (!std::exchange(has_begun_, true)) {
    const auto* start = std::get_if<CoordinatorStarted>(&event);
    const auto* step = std::get_if<StepDone>(&event);
    now_ = start != nullptr ? std::min(start->launched, unix_time) : unix_time;
    now_ -= step != nullptr ? (step->duration + step->evaluation()).count() : 0;
    account_.begin = booked_ = now_;
    mode_ = Mode::down;
  }
  // Coordinators' clocks may differ.
  last_heard_ = std::exchange(now_, std::max(now_, unix_time));
  const auto on_node = [this](const NodeStarted& node) {
    // Older logs show a launch by nothing else.
    if (mode_ == Mode::down || (mode_ == Mode::training && !takeover_)) {
      on_launch(now_);
    }
    newcomers_[node.node] = node;
  };
  const auto on_resize = [this](const Resized& size) {
    interrupt("resize", fmt::format("went on with {} nodes", size.nodes));
    nodes_.erase(nodes_.lower_bound(Node(size.nodes)), nodes_.end());
  };
  std::visit(Overloaded{[this](const StepDone& e) { on_step(e); },
                        [this](const Committed& e) { on_commit(e); },
                        [this](const CoordinatorStarted& e) { on_launch(e.launched); },
                        [this](const FaultInjected&) { injected_at_ = now_; },
                        [this](const Fault& e) { on_fault(e); },
                        [this](const Restored& e) { on_restore(e); },
                        [this](const RolledBack& e) { on_rollback(e); },
                        [this](const Stopping& e) { stop_reason_ = e.reason; },
                        [this](const Stopped& e) { on_end(JobState::stopped, e.step, ""); },
                        [this](const Finished& e) { on_end(JobState::finished, e.step, ""); },
                        [this](const Failed& e) { on_end(JobState::failed, step_, e.reason); },
                        [this](const RankStarted&) {
                          if (mode_ == Mode::down) {
                            on_launch(now_);
                          }
                        },
                        on_node, on_resize, [](const auto&) {}},
             event);
}

void Ledger::on_step(const StepDone& step) {
  // One that is reported after a fault had ended before it.
  const bool is_late = strike_ && !takeover_;
  if (!is_late) {
    book_lead_in(step);
  }
  const double end = is_late ? strike_->struck : now_;
  if (step.step <= highest_) {
    book(end, Cause::redone_steps);
  } else {
    const std::size_t first_span = account_.spans.size();
    const double stall = step.snapshot_time.count();
    book(end - stall - step.evaluation().count(), Cause::training);
    book(end - stall, Cause::evaluation);
    book(end, Cause::checkpoint_stalls);
    first_runs_.push_back({step.step, first_span, account_.spans.size()});
    highest_ = step.step;
  }
  Lag& lag = account_.lags.emplace_back(Lag{now_});
  for (std::size_t tier = 0; tier < commits_.size(); ++tier) {
    const bool is_on_disk = static_cast<ckpt::Tier>(tier) >= ckpt::Tier::local;
    const Step least = is_on_disk ? Step(0) : launch_step_;
    const Step newest = commits_[tier].empty() ? least : commits_[tier].back();
    lag.steps[tier] = static_cast<float>(std::max<std::int64_t>(0, step.step - newest - 1));
  }
  note_losses(step);
  step_ = step.step;
  step_time_ = step.duration;
  saved_at_.reset();
}

// The time before a step that its own duration doesn't explain.
void Ledger::book_lead_in(const StepDone& step) {
  const Seconds work = step.duration + step.evaluation();
  // The log may have lost the steps between.
  const bool may_follow_others = mode_ == Mode::training && !takeover_;
  const Seconds all_work =
      work * std::max<std::int64_t>(1, may_follow_others ? step.step - step_ : 1);
  const double began = now_ - all_work.count();
  if (mode_ == Mode::down) {
    on_launch(began);
  }
  presume_restart();
  if (mode_ != Mode::training) {
    settle(began);
  } else if (lead_in_) {
    book(began, *lead_in_);
  } else {
    // A script waits for the save that ends a loop, and may then go on.
    if (saved_at_ && *saved_at_ < began) {
      book(*saved_at_, Cause::checkpoint_stalls);
    }
    if (Seconds(began - booked_) > all_work + kLongestDelay) {
      book(began, Cause::not_running);
    }
  }
  mode_ = Mode::training;
  is_open_ = false;
  lead_in_.reset();
  injected_at_.reset();
  newcomers_.merge(nodes_);
  nodes_ = std::exchange(newcomers_, {});
}

void Ledger::note_losses(const StepDone& step) {
  keep_up_to(account_.losses, step.step + -1);
  keep_up_to(account_.validation_losses, step.step + -1);
  if (step.loss) {
    account_.losses.push_back({step.step, *step.loss});
  }
  if (const auto loss = step.values.find("validation_loss"); loss != step.values.end()) {
    account_.validation_losses.push_back({step.step, loss->second});
  }
}

void Ledger::on_commit(const Committed& commit) {
  std::vector<Step>& steps = commits_.at(static_cast<int>(commit.tier));
  if (commit.tier == ckpt::Tier::memory) {
    steps.clear();
  }
  steps.push_back(commit.step);
  account_.tiers_used.insert(commit.tier);
  saved_at_ = commit.tier == ckpt::Tier::persistent ? now_ : saved_at_;
}

// The job will not reach these steps again by the same way, so their time was lost.
void Ledger::abandon_after(Step step) {
  for (; !first_runs_.empty() && first_runs_.back().step > step; first_runs_.pop_back()) {
    for (std::size_t at = first_runs_.back().first_span; at < first_runs_.back().end_span; ++at) {
      account_.spans[at] = {account_.spans[at].end, Cause::redone_steps, incident_};
    }
  }
  highest_ = std::min(highest_, step);
  keep_up_to(account_.losses, step);
  keep_up_to(account_.validation_losses, step);
}

void Ledger::book(double until, Cause cause) {
  if (until > booked_) {
    const bool is_a_cost = is_open_ || cause == Cause::redone_steps;
    account_.spans.push_back({until, cause, is_a_cost ? incident_ : -1});
    booked_ = until;
  }
}

// Books time in which no step was completed.
void Ledger::settle(double until) {
  if (const auto strike = std::exchange(strike_, std::nullopt)) {
    book(std::min(strike->struck, until), Cause::redone_steps);
    book(std::min(strike->detected, until), Cause::detection);
  }
  switch (mode_) {
    case Mode::starting:
      return book(until, Cause::start_up);
    case Mode::training:
      return book(until, Cause::redone_steps);
    case Mode::recovering:
      return book(until, Cause::recovery);
    case Mode::down:
      return book(until, Cause::not_running);
  }
}

Account Ledger::close() && {
  presume_restart();
  // Nothing says that the step under way will be lost.
  if (mode_ == Mode::training) {
    book(now_, lead_in_.value_or(step_ < highest_ ? Cause::redone_steps : Cause::training));
  }
  settle(now_);
  abandon_after(step_);
  account_.end = now_;
  double begin = account_.begin;
  for (const Span& span : account_.spans) {
    const Seconds time(span.end - std::exchange(begin, span.end));
    account_.seconds.of(span.cause) += time;
    if (span.incident >= 0) {
      account_.incidents[span.incident].cost.of(span.cause) += time;
    }
  }
  account_.hosts = rank_hosts(account_.incidents);

  Status& status = account_.status;
  constexpr std::array kStates = {JobState::starting, JobState::training, JobState::recovering};
  status.state = mode_ == Mode::down ? status.state : kStates.at(static_cast<int>(mode_));
  status.step = step_;
  status.step_time = step_time_;
  status.loss = account_.losses.empty() ? std::nullopt : std::optional(account_.losses.back().loss);
  for (std::size_t tier = 0; tier < commits_.size(); ++tier) {
    status.newest[tier] =
        commits_[tier].empty() ? std::nullopt : std::optional(commits_[tier].back());
  }
  if (account_.tiers_used.contains(ckpt::Tier::replica)) {
    status.outlives_node = ckpt::Tier::replica;
  }
  newcomers_.merge(nodes_);
  for (const auto& [node, started] : newcomers_) {
    status.agents.push_back({node, started.host, started.pid});
  }
  status.nodes = static_cast<int>(status.agents.size());
  return std::move(account_);
}

Account account_for(const std::filesystem::path& place) {
  std::error_code unknown;
  const std::filesystem::path log = is_directory(place, unknown) ? place / kEventLogName : place;
  if (!is_regular_file(log, unknown) && !is_fifo(log, unknown)) {
    throw InputError("{} is no job's folder: there is no {}. Give <log-dir>/<job-name>",
                     place.native(), log.native());
  }
  Ledger ledger;
  bool has_events = false;
  const std::int64_t unreadable = read_events(log, [&](const Event& event, double time) {
    ledger.add(event, time);
    has_events = true;
  });
  if (!has_events && unreadable > 1) {
    throw InputError("{} is no event log: none of its lines is an event", log.native());
  }
  Account account = std::move(ledger).close();
  account.job = job_name_of(log);
  account.unreadable_lines = unreadable;
  return account;
}

}  // namespace backstay::report
