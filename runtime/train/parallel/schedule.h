#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

namespace backstay::train {

// One micro-batch's pass through one of a rank's legs.
struct Task {
  bool backward = false;
  std::int64_t leg = 0;
  std::int64_t micro_batch = 0;

  auto operator<=>(const Task&) const = default;
};

// One transfer, of all its messages at once, and then a task. A forward task's messages come from
// the rank before and go to the rank after, in a ring; a backward task's go the other way.
struct Turn {
  // The tasks whose results leave, and those whose inputs arrive. Forward ones come first.
  std::vector<Task> sends;
  std::vector<Task> receives;
  std::optional<Task> task;
};

struct Schedule {
  std::vector<Turn> turns;
  // For each leg, how many micro-batches it holds at once.
  std::vector<std::int64_t> depths;
};

// What one rank of a pipeline does in a step: one forward, one backward, interleaved if there are
// several legs. It cannot deadlock even if every transfer waits for its peers, and that still
// holds with all that is backward left out. Pure.
Schedule schedule_of(std::int64_t stage, std::int64_t stages, std::int64_t legs,
                     std::int64_t micro_batches);

}  // namespace backstay::train
