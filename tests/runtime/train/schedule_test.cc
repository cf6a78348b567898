#include "runtime/train/parallel/schedule.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <set>

namespace backstay::train {
namespace {

// Runs every rank's turns with sends that wait for their readers, and checks each array's use.
class Pipeline {
 public:
  Pipeline(std::int64_t stages, std::int64_t legs, std::int64_t batches, bool training)
      : stages_(stages), legs_(legs), training_(training), ranks_(stages) {
    for (std::int64_t stage = 0; stage < stages; ++stage) {
      ranks_[stage].schedule = schedule_of(stage, stages, legs, batches);
      post(stage);
    }
    for (bool moved = true; std::exchange(moved, false);) {
      for (std::int64_t stage = 0; stage < stages; ++stage) {
        moved = advance(stage) || moved;
      }
    }
  }

  bool finished() const {
    return std::ranges::all_of(
        ranks_, [](const State& rank) { return rank.turn == rank.schedule.turns.size(); });
  }
  std::size_t tasks_done(std::int64_t stage) const { return ranks_[stage].done.size(); }
  std::int64_t time() const { return std::ranges::max(ranks_, {}, &State::clock).clock; }

 private:
  struct State {
    Schedule schedule;
    std::size_t turn = 0;
    std::set<Task> sending;
    std::set<Task> receiving;
    std::set<Task> received;
    std::int64_t posted = 0;
    std::int64_t clock = 0;
    std::set<Task> done;
    // By leg and copy, the micro-batch whose activations are there.
    std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> held;
  };

  bool runs(const Task& task) const { return training_ || !task.backward; }

  void post(std::int64_t stage) {
    State& rank = ranks_[stage];
    if (rank.turn < rank.schedule.turns.size()) {
      const Turn& turn = rank.schedule.turns[rank.turn];
      const auto is_run = [&](const Task& task) { return runs(task); };
      std::ranges::copy_if(turn.sends, std::inserter(rank.sending, rank.sending.end()), is_run);
      std::ranges::copy_if(turn.receives, std::inserter(rank.receiving, rank.receiving.end()),
                           is_run);
      rank.posted = rank.clock;
    }
  }

  static std::int64_t& holder(State& rank, const Task& task) {
    return rank.held[{task.leg, task.micro_batch % rank.schedule.depths[task.leg]}];
  }

  bool receive(std::int64_t stage, const Task& task) {
    const std::int64_t place = task.leg * stages_ + stage + (task.backward ? 1 : -1);
    const Task source = {task.backward, place / stages_, task.micro_batch};
    State& sender = ranks_.at(place % stages_);
    if (sender.sending.erase(source) == 0) {
      return false;
    }
    EXPECT_TRUE(sender.done.contains(source));
    EXPECT_EQ(holder(sender, source), source.micro_batch);
    const std::int64_t met = std::max(sender.posted, ranks_[stage].posted);
    sender.clock = std::max(sender.clock, met);
    ranks_[stage].clock = std::max(ranks_[stage].clock, met);
    ranks_[stage].received.insert(ranks_[stage].receiving.extract(task));
    return true;
  }

  bool advance(std::int64_t stage) {
    State& rank = ranks_[stage];
    if (rank.turn == rank.schedule.turns.size()) {
      return false;
    }
    const std::optional<Task> task = rank.schedule.turns[rank.turn].task;
    if (std::ranges::any_of(std::set(rank.receiving),
                            [&](const Task& awaited) { return receive(stage, awaited); })) {
      return true;
    }
    if (!rank.sending.empty() || !rank.receiving.empty()) {
      return false;
    }
    if (task && runs(*task)) {
      const bool is_first = !task->backward && stage == 0 && task->leg == 0;
      const bool turns_round = task->backward && stage == stages_ - 1 && task->leg == legs_ - 1;
      EXPECT_EQ(rank.received.contains(*task), !is_first && !turns_round);
      holder(rank, *task) = task->backward ? holder(rank, *task) : task->micro_batch;
      EXPECT_EQ(holder(rank, *task), task->micro_batch);
      EXPECT_TRUE(task->micro_batch == 0 ||
                  rank.done.contains({task->backward, task->leg, task->micro_batch - 1}));
      EXPECT_TRUE(rank.done.insert(*task).second);
      rank.clock += task->backward ? 2 : 1;
    }
    ++rank.turn;
    post(stage);
    return true;
  }

  const std::int64_t stages_;
  const std::int64_t legs_;
  const bool training_;
  std::vector<State> ranks_;
};

TEST(ScheduleTest, NoSizeDeadlocksOrOverwritesWhatIsStillNeeded) {
  for (const std::int64_t stages : {1, 2, 3, 4, 5, 8, 18}) {
    for (std::int64_t legs = 1; legs <= (stages == 1 ? 1 : 7); legs += legs < 4 ? 1 : 3) {
      for (std::int64_t batches = 1; batches <= 4 * stages + 1; batches += 1 + batches / 20) {
        for (const bool training : {true, false}) {
          SCOPED_TRACE(testing::Message() << stages << " stages, " << legs << " legs, " << batches
                                          << " batches, training " << training);
          const Pipeline pipeline(stages, legs, batches, training);
          ASSERT_TRUE(pipeline.finished());
          ASSERT_EQ(pipeline.tasks_done(stages - 1), legs * batches * (training ? 2 : 1));
          ASSERT_FALSE(HasFailure());
        }
      }
    }
  }
}

TEST(ScheduleTest, TheBubbleIsOnePassOfOneLegThroughTheOtherRanks) {
  for (const std::int64_t stages : {2, 3, 4, 8}) {
    for (const std::int64_t legs : {1, 2, 4}) {
      const std::int64_t batches = 4 * stages;
      EXPECT_EQ(Pipeline(stages, legs, batches, true).time(), 3 * (batches * legs + stages - 1))
          << stages << " stages, " << legs << " legs";
    }
  }
}

TEST(ScheduleTest, ARankHoldsNoMoreMicroBatchesThanThereAreRanksFromItOn) {
  for (std::int64_t stage = 0; stage < 6; ++stage) {
    EXPECT_THAT(schedule_of(stage, 6, 1, 40).depths, testing::ElementsAre(6 - stage));
  }
}

}  // namespace
}  // namespace backstay::train
