#pragma once

#include <optional>
#include <string>

#include "runtime/coordinator/job_spec.h"
#include "tests/simulation/random.h"

namespace backstay::simulation {

// The job that a seed picks, and the speed of the machines that it runs on.
struct Scenario {
  // Which ranks hold their state alike.
  enum class Twins { none, across_nodes, all };

  static Scenario pick(Random& random);

  Rank piece_of(Rank rank) const;
  std::string describe() const;

  coordinator::JobSpec spec;
  // Those that the job is started on.
  int hosts = 1;
  bool names_nodes = false;
  bool lone_coordinator = false;
  Twins twins = Twins::none;
  // Its storm has nothing that counts as a fault.
  bool healthy = false;
  // The batches that always give NaN, and a spike of the loss.
  std::optional<std::int64_t> nan_batch;
  std::optional<std::int64_t> spiky_batch;

  // Each is the most that one takes.
  Seconds step_time{};
  Seconds snapshot_time{};
  Seconds start_up_time{};
  Seconds latency{};
  Seconds copy_time{};
  Seconds upload_time{};
  Seconds store_latency{};
};

}  // namespace backstay::simulation
