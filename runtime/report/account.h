#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/report/status.h"

// Where a job's time went. docs/monitoring.md defines each part.
namespace backstay::report {

enum class Cause : std::uint8_t {
  training,
  start_up,
  checkpoint_stalls,
  detection,
  recovery,
  redone_steps,
  evaluation,
  not_running
};

struct CauseName {
  std::string_view key;
  std::string_view label;
};

constexpr std::array<CauseName, 8> kCauses = {{{"training", "training"},
                                               {"start_up", "start-up"},
                                               {"checkpoint_stalls", "checkpoint stalls"},
                                               {"detection", "detection"},
                                               {"recovery", "recovery"},
                                               {"redone_steps", "redone steps"},
                                               {"evaluation", "evaluation"},
                                               {"not_running", "not running"}}};

struct TimeByCause : std::array<Seconds, kCauses.size()> {
  Seconds& of(Cause cause) { return at(static_cast<std::size_t>(cause)); }
  Seconds of(Cause cause) const { return at(static_cast<std::size_t>(cause)); }
  Seconds total() const;
};

// It begins where the one before it ends. Times here are Unix seconds.
struct Span {
  double end;
  Cause cause;
  // The index of the incident that it is a cost of, or -1.
  std::int32_t incident;
};

// One interruption, from its cause until the job had made up the lost steps.
struct Incident {
  double time = 0;
  // The last that was complete before it.
  Step step;
  // A fault's, or "stop", "restart", "resize", "rollback" or "failure".
  std::string kind;
  std::string reason;
  std::optional<Node> node;
  std::optional<Rank> rank;
  std::string host;
  // The hosts of all its faults, the culprit's included.
  std::set<std::string> blamed;
  std::optional<Step> restored;
  std::set<ckpt::Tier> sources;
  std::int64_t redone_steps = 0;
  TimeByCause cost{};
};

struct HostRecord {
  std::string host;
  int incidents = 0;
  // Of those in which it was the first culprit.
  Seconds cost{};
};

struct LossPoint {
  Step step;
  double loss;
};

// As a step ends: how many of the steps before it each tier lacks.
struct Lag {
  double time;
  std::array<float, 4> steps;
};

struct Account {
  std::string job;
  // As of the last event. A job that has not been seen to end may be running or not.
  Status status;
  std::string failure;
  double begin = 0;
  double end = 0;
  TimeByCause seconds{};
  std::vector<Span> spans;
  std::vector<Incident> incidents;
  // Worst first.
  std::vector<HostRecord> hosts;
  // Of the steps that were kept.
  std::vector<LossPoint> losses;
  std::vector<LossPoint> validation_losses;
  std::vector<Lag> lags;
  std::set<ckpt::Tier> tiers_used;
  std::int64_t unreadable_lines = 0;

  Seconds wall() const { return Seconds(end - begin); }
  double share(Seconds time) const { return end > begin ? std::min(1.0, time / wall()) : 0; }
  double goodput() const { return share(seconds.of(Cause::training)); }
};

}  // namespace backstay::report
