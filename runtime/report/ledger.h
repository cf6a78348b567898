#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/report/account.h"
#include "runtime/report/event.h"

namespace backstay::report {

// Books every moment from a job's first event to its last under one cause. An interval is booked
// only when an event shows what it was, so the parts always sum to the whole. Pure.
class Ledger {
 public:
  void add(const Event& event, double unix_time);
  Account close() &&;

 private:
  enum class Mode { starting, training, recovering, down };

  // The spans of a step's first run, which count for as long as the job keeps that step.
  struct FirstRun {
    Step step;
    std::size_t first_span;
    std::size_t end_span;
  };
  // A coordinator has taken office, though the last was not seen to end.
  struct Takeover {
    double last_heard;
    double launched;
    double time;
  };
  // A fault whose time is yet to be booked, since a step's report may come after it.
  struct Strike {
    double struck;
    double detected;
  };

  // ledger.cc
  void on_step(const StepDone& step);
  void book_lead_in(const StepDone& step);
  void note_losses(const StepDone& step);
  void on_commit(const Committed& commit);
  void abandon_after(Step step);
  void book(double until, Cause cause);
  void settle(double until);

  // ledger_incidents.cc
  void on_launch(double launched);
  void presume_restart();
  void on_fault(const Fault& fault);
  double time_of(const Fault& fault) const;
  void on_restore(const Restored& restored);
  void on_rollback(const RolledBack& rollback);
  void on_end(JobState state, Step step, const std::string& reason);
  void interrupt(const std::string& kind, const std::string& reason);
  Incident& open_incident(const std::string& kind, const std::string& reason);

  Account account_;
  bool has_begun_ = false;
  Mode mode_ = Mode::starting;
  // The present event's time, the time of the one before, and how far the books go.
  double now_ = 0;
  double last_heard_ = 0;
  double booked_ = 0;

  Step step_;
  Step highest_;
  // What the present launch began with. Its memory's tiers owe nothing up to there.
  Step launch_step_;
  Seconds step_time_{};
  std::vector<FirstRun> first_runs_;
  // What the time before the next step is, if that is a generation's first.
  std::optional<Cause> lead_in_;
  // These are since the last step.
  std::optional<double> saved_at_;
  std::optional<double> injected_at_;
  std::array<std::vector<Step>, 4> commits_;

  // The latest that set the job back, and whether the job has yet to take a step after it.
  std::int32_t incident_ = -1;
  bool is_open_ = false;
  std::optional<Takeover> takeover_;
  std::optional<Strike> strike_;
  std::string stop_reason_;
  // As of the last step, and since then: a lost node's successor may be logged before the loss.
  std::map<Node, NodeStarted> nodes_;
  std::map<Node, NodeStarted> newcomers_;
};

// Of a job's folder, or of an event log by any name. Throws InputError.
Account account_for(const std::filesystem::path& place);

}  // namespace backstay::report
