#include "runtime/train/parallel/schedule.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"

namespace backstay::train {
namespace {

// Plays a whole pipeline's step with messages that take no time, and gives each message a moment to
// travel. So every rank's turns are part of one order of time, and no two can wait for each other.
//
// The moments must be ones at which both ranks are between tasks, or one would hold the other up.
// With one leg, that is when the reader starts, if backward passes take twice as long as forward
// ones. With several, the ranks go in rounds of one forward and one backward task, at an even and
// an odd time, and messages travel between rounds.
class Rehearsal {
 public:
  Rehearsal(std::int64_t stages, std::int64_t legs, std::int64_t micro_batches)
      : stages_(stages),
        legs_(legs),
        micro_batches_(micro_batches),
        starts_(2 * stages * legs * micro_batches, -1) {
    std::vector<std::vector<Task>> orders(stages);
    for (std::int64_t stage = 0; stage < stages; ++stage) {
      orders[stage] = order_of(stage);
    }
    play(orders);
  }

  std::vector<Turn> turns_of(std::int64_t stage) const {
    std::map<std::int64_t, Turn> by_time;
    for (const Task& task : order_of(stage)) {
      const std::int64_t place = place_of(stage, task);
      by_time[starts_[index(place, task)]].task = task;
      if (has_message(place)) {
        by_time[arrival(place, task)].receives.push_back(task);
      }
      if (has_message(place + 1)) {
        by_time[arrival(place + 1, task)].sends.push_back(task);
      }
    }
    std::vector<Turn> turns;
    turns.reserve(by_time.size());
    for (auto& [time, turn] : by_time) {
      std::ranges::sort(turn.sends);
      turns.push_back(std::move(turn));
    }
    return turns;
  }

 private:
  std::int64_t depth() const { return stages_ * legs_; }

  // How many tasks a micro-batch has been through before this one.
  std::int64_t place_of(std::int64_t stage, const Task& task) const {
    const std::int64_t place = task.leg * stages_ + stage;
    return task.backward ? 2 * depth() - 1 - place : place;
  }
  std::size_t index(std::int64_t place, const Task& task) const {
    return place * micro_batches_ + task.micro_batch;
  }

  // Whether a task's input comes from another rank, and when.
  bool has_message(std::int64_t place) const { return place % depth() != 0; }
  std::int64_t arrival(std::int64_t place, const Task& task) const {
    const std::int64_t start = starts_[index(place, task)];
    return legs_ == 1 ? start : start / 2 * 2;
  }

  std::int64_t duration(std::int64_t place) const { return legs_ == 1 && place >= depth() ? 2 : 1; }
  // `source` is the start of the micro-batch's task before this one.
  std::int64_t start_of(std::int64_t place, std::int64_t source, std::int64_t free_at) const {
    std::int64_t ready = place == 0 ? 0 : source + duration(place - 1);
    if (legs_ == 1) {
      return std::max(free_at, ready);
    }
    ready = std::max(free_at, has_message(place) ? ready + ready % 2 : ready);
    return ready + (ready + place / depth()) % 2;
  }

  // Micro-batches go through the legs in waves as long as the pipeline. The last takes the rest.
  std::vector<Task> order_of(std::int64_t stage) const {
    std::vector<Task> forwards;
    std::int64_t wave = 0;
    for (std::int64_t first = 0; first < micro_batches_; first += wave) {
      wave = micro_batches_ - first < 2 * stages_ ? micro_batches_ - first : stages_;
      for (std::int64_t each = 0; each < legs_ * wave; ++each) {
        forwards.push_back({false, each / wave, first + each % wave});
      }
    }
    const std::int64_t later = stages_ - 1 - stage;
    const std::int64_t lead = legs_ == 1 ? later : 2 * later + (legs_ - 1) * wave;
    std::vector<Task> order;
    for (std::int64_t each = 0; each < std::ssize(forwards) + lead; ++each) {
      if (each < std::ssize(forwards)) {
        order.push_back(forwards[each]);
      }
      if (each >= lead) {
        const Task& mirror = forwards[each - lead];
        order.push_back({true, legs_ - 1 - mirror.leg, mirror.micro_batch});
      }
    }
    return order;
  }

  void play(const std::vector<std::vector<Task>>& orders) {
    std::vector<std::size_t> done(stages_);
    std::vector<std::int64_t> free_at(stages_);
    for (bool moved = true; std::exchange(moved, false);) {
      for (std::int64_t stage = 0; stage < stages_; ++stage) {
        for (; done[stage] < orders[stage].size(); ++done[stage], moved = true) {
          const Task& task = orders[stage][done[stage]];
          const std::int64_t place = place_of(stage, task);
          const std::int64_t source = place == 0 ? 0 : starts_[index(place - 1, task)];
          if (source < 0) {
            break;
          }
          starts_[index(place, task)] = start_of(place, source, free_at[stage]);
          free_at[stage] = starts_[index(place, task)] + duration(place);
        }
      }
    }
    if (std::ranges::count(starts_, -1) > 0) {
      throw Error("{} micro-batches find no way through {} stages of {} legs", micro_batches_,
                  stages_, legs_);
    }
  }

  const std::int64_t stages_;
  const std::int64_t legs_;
  const std::int64_t micro_batches_;
  std::vector<std::int64_t> starts_;
};

}  // namespace

Schedule schedule_of(std::int64_t stage, std::int64_t stages, std::int64_t legs,
                     std::int64_t micro_batches) {
  Schedule schedule = {Rehearsal(stages, legs, micro_batches).turns_of(stage),
                       std::vector<std::int64_t>(legs)};
  // A micro-batch is held until its gradient has left.
  std::vector<std::int64_t> held(legs);
  for (const Turn& turn : schedule.turns) {
    for (const Task& sent : turn.sends) {
      held[sent.leg] -= sent.backward ? 1 : 0;
    }
    if (const auto& task = turn.task; task && !task->backward) {
      schedule.depths[task->leg] = std::max(schedule.depths[task->leg], ++held[task->leg]);
    } else if (task && stage == 0 && task->leg == 0) {
      --held[0];
    }
  }
  return schedule;
}

}  // namespace backstay::train
