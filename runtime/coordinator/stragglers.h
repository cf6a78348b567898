#pragma once

#include <vector>

#include "base/clock.h"
#include "base/ids.h"
#include "proto/coordinator.pb.h"
#include "runtime/coordinator/job_spec.h"

namespace backstay::coordinator {

// Finds ranks that compute more slowly than the others, step after step. Step times can't show
// them, since all ranks wait for the slowest. Pure.
class Stragglers {
 public:
  struct Straggler {
    Rank rank;
    // Its compute time over the median among ranks with the same work.
    double ratio;
  };

  // Keeps what is known, unless the number of ranks has changed.
  void resize(int ranks);
  // Its process is new.
  void forget(Rank rank);
  void note(Rank first, const proto::Progress& of_node);
  // Call when all ranks have completed a step. Each is given once, until it has caught up.
  std::vector<Straggler> on_step(Instant now, const Workload& workload = {});

 private:
  struct Record {
    // Rises with each slow step, and falls faster with each other.
    int score = 0;
    Instant since;
    double own_seconds = 0;
    double median_seconds = 0;
    bool named = false;
  };

  std::vector<float> seconds_;
  std::vector<Record> records_;
};

}  // namespace backstay::coordinator
