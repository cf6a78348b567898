#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/ids.h"
#include "proto/coordinator.pb.h"

namespace backstay::coordinator {

// Joins the reports that every member makes in one generation: the ranks of a node, or the nodes of
// a job. Each method returns the joint report when the last member's comes in. Pure.
class GenerationTally {
 public:
  explicit GenerationTally(int members) : members_(members) {}

  // The slowest times, the mean loss and values, and the oldest kept snapshot.
  std::optional<proto::Progress> add(const proto::Progress& progress);
  // All values, in the members' order.
  std::optional<proto::Exchange> add(std::int64_t member, const proto::Exchange& offer);
  // The highest step. A script may finish again later.
  std::optional<proto::Finished> add(const proto::Finished& finished);

 private:
  struct StepTally {
    proto::Progress joined;
    int reports = 0;
    int losses = 0;
    std::map<std::string, int> values;
  };

  int members_;
  std::map<Step, StepTally> steps_;
  std::map<std::int64_t, proto::Exchange> offers_;
  int finished_ = 0;
  proto::Finished last_;
};

}  // namespace backstay::coordinator
