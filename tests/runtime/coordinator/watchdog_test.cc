#include "runtime/coordinator/watchdog.h"

#include <gmock/gmock.h>

#include "runtime/coordinator/bad_numbers.h"
#include "runtime/coordinator/stragglers.h"

namespace backstay::coordinator {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

struct RankState {
  bool waiting = true;
  int collectives = 7;
  const char* phase = nullptr;
};

// One node of three ranks, whose steps take two seconds.
class WatchdogTest : public testing::Test {
 protected:
  WatchdogTest() { watchdog_.begin(Watchdog::Stage::first_step, step_, now_); }

  void train(int steps, double evaluation = 0) {
    for (; steps > 0; --steps) {
      proto::Progress progress;
      step_ = step_ + 1;
      progress.set_step(step_.value);
      progress.set_seconds(2 + evaluation);
      if (evaluation > 0) {
        progress.add_phases()->set_name("eval");
        progress.mutable_phases(0)->set_seconds(evaluation);
      }
      now_ += Seconds(progress.seconds());
      watchdog_.on_step(progress, now_);
    }
  }

  Watchdog::Verdict stall(const std::vector<RankState>& ranks = {{}, {.waiting = false}, {}}) {
    while (true) {
      now_ += Seconds(1);
      const auto inquiry = watchdog_.inquiry(now_);
      if (!inquiry) {
        continue;
      }
      proto::Whereabouts answer;
      answer.set_round(inquiry->round());
      for (const RankState& state : ranks) {
        proto::Whereabouts::Rank& rank = *answer.add_ranks();
        rank.set_rank(answer.ranks_size() - 1);
        rank.set_waiting(state.waiting);
        rank.set_collectives(state.collectives);
        if (state.phase != nullptr) {
          rank.add_phases(state.phase);
        }
      }
      if (const auto verdict = watchdog_.on_whereabouts(answer, now_)) {
        return *verdict;
      }
    }
  }

  JobSpec spec_{.ranks_per_node = 3};
  Watchdog watchdog_{spec_};
  Instant now_;
  Step step_;
};

TEST_F(WatchdogTest, WhatWasNeverTimedGetsHalfAnHour) {
  EXPECT_EQ(stall().stalled, Seconds(1800));
  train(9);
  EXPECT_EQ(stall({{.waiting = false, .phase = "eval"}, {}, {}}).stalled, Seconds(50 + 1800));
}

TEST_F(WatchdogTest, APhaseHasItsOwnTimeoutAndLengthensNoOther) {
  train(5);
  train(1, 40);
  train(3);
  EXPECT_NEAR(stall().stalled.count(), 50, 1);
  train(1);
  EXPECT_NEAR(stall({{}, {}, {.waiting = false, .phase = "eval"}}).stalled.count(), 50 + 1000, 1);
}

TEST_F(WatchdogTest, ItBacksOffAtOnePlaceAndOnlyThere) {
  train(9);
  for (const double limit : {50, 50, 200, 800}) {
    EXPECT_NEAR(stall().stalled.count(), limit, 1);
  }
  train(1);
  EXPECT_NEAR(stall().stalled.count(), 50, 1);
}

TEST_F(WatchdogTest, TheFloorAndAGivenTimeoutHold) {
  train(9);
  spec_.timeout_floor = Seconds(300);
  EXPECT_EQ(stall().stalled, Seconds(300));
  spec_.step_timeout = Seconds(7);
  for (int time = 0; time < 4; ++time) {
    EXPECT_EQ(stall().stalled, Seconds(7));
  }
}

TEST_F(WatchdogTest, ItBlamesWhoeverDoesNotWaitOrElseIsBehind) {
  train(9);
  EXPECT_THAT(stall().stuck, ElementsAre(Rank(1)));
  EXPECT_THAT(stall().waiting, ElementsAre(Rank(0), Rank(2)));
  EXPECT_THAT(stall({{}, {}, {.collectives = 6}}).stuck, ElementsAre(Rank(2)));
  EXPECT_THAT(stall({{}, {}, {}}).stuck, IsEmpty());
}

// Those that are named in 200 steps in which rank 2 of 4 takes `seconds(step)` and the rest take 1.
std::vector<Rank> stragglers_with(const std::function<float(int)>& seconds,
                                  const Workload& workload = {}) {
  Stragglers stragglers;
  stragglers.resize(4);
  std::vector<Rank> named;
  for (int step = 0; step < 200; ++step) {
    proto::Progress progress;
    for (const float each : {1.0F, 1.0F, seconds(step), 1.0F}) {
      progress.add_compute_seconds(each);
    }
    stragglers.note(Rank(0), progress);
    for (const auto& straggler : stragglers.on_step(Instant(Seconds(step)), workload)) {
      named.push_back(straggler.rank);
    }
  }
  return named;
}

TEST(Stragglers, ARankIsComparedOnlyWithThoseThatHaveTheSameWork) {
  const auto slow = [](int) { return 2.0F; };
  EXPECT_THAT(stragglers_with(slow, {.stages = 2}), ElementsAre(Rank(2)));
  EXPECT_THAT(stragglers_with(slow, {.stages = 4}), IsEmpty());
  EXPECT_THAT(stragglers_with(slow, {.stages = 2, .lanes = 2}), IsEmpty());
}

TEST(Stragglers, OnlyARankThatStaysSlowIsNamedAndOnlyOnce) {
  EXPECT_THAT(stragglers_with([](int) { return 1.3F; }), ElementsAre(Rank(2)));
  EXPECT_THAT(stragglers_with([](int) { return 1.1F; }), IsEmpty());
  EXPECT_THAT(stragglers_with([](int) { return 0.5F; }), IsEmpty());
  EXPECT_THAT(stragglers_with([](int step) { return step % 30 < 15 ? 9.0F : 1.0F; }), IsEmpty());
}

TEST(SpikeWatch, AJobThatHasGoneBackIsNotJudgedByItsLaterLosses) {
  SpikeWatch watch;
  const auto note_falling_losses = [&](int first, int last) {
    for (int step = first; step <= last; ++step) {
      EXPECT_EQ(watch.note(Step(step), 1000.0 / step, 2), std::nullopt) << step;
    }
  };
  note_falling_losses(1, 999);
  EXPECT_NE(watch.note(Step(1000), 9, 2), std::nullopt);
  EXPECT_NE(watch.note(Step(990), 9, 2), std::nullopt);
  note_falling_losses(101, 120);
  EXPECT_NE(watch.note(Step(121), 90, 2), std::nullopt);
}

}  // namespace
}  // namespace backstay::coordinator
