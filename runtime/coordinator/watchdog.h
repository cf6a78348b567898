#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/coordinator.pb.h"
#include "runtime/coordinator/job_spec.h"

namespace backstay::coordinator {

// Notices that a job whose processes all live makes no progress, and finds the ranks that hold it
// up. Each stage and each named phase has a timeout of its own, learned from how long it takes.
// Nodes are asked about their ranks only once a stage is overdue. Pure.
class Watchdog {
 public:
  enum class Stage { start_up, first_step, step };

  struct Verdict {
    // Empty if every rank waits for another.
    std::vector<Rank> stuck;
    std::vector<Rank> waiting;
    std::string reason;
    Seconds stalled{};
  };

  // For what has not been timed yet.
  static constexpr Seconds kUnknownLimit{30 * 60};

  explicit Watchdog(const JobSpec& spec) : spec_(spec) {}

  // `newest` is the last step that is complete.
  void begin(Stage stage, Step newest, Instant now);
  // The job is waiting for something other than its ranks.
  void excuse(Instant now);

  void learn(const proto::Ready& ready);
  // Takes a step that all ranks have completed, and begins the next.
  void on_step(const proto::Progress& step, Instant now);
  // Of late. 0 before the second step.
  Seconds step_time() const { return Seconds(step_.typical); }

  // An inquiry to send to every node, if one is due.
  std::optional<proto::Inquire> inquiry(Instant now);
  // A verdict, if this is the last node's answer and no phase explains the delay.
  std::optional<Verdict> on_whereabouts(const proto::Whereabouts& answer, Instant now);

 private:
  // In seconds.
  struct Durations {
    void add(double seconds);

    double typical = 0;
    double longest = 0;
  };

  Seconds limit_of(const Durations& durations) const;
  Seconds stage_limit() const;
  Verdict blame() const;
  bool may_be_at_other_work(const Verdict& verdict, Seconds allowed) const;

  const JobSpec& spec_;
  Durations start_up_;
  Durations first_step_;
  Durations step_;
  std::map<std::string, Durations> phases_;

  Stage stage_ = Stage::start_up;
  Step newest_;
  Instant since_;
  // The place of the last timeout, and how many there have been.
  std::pair<bool, Step> place_;
  int timeouts_ = 0;

  std::int64_t round_ = 0;
  std::optional<Instant> asked_at_;
  int answers_ = 0;
  std::vector<proto::Whereabouts::Rank> ranks_;
};

}  // namespace backstay::coordinator
