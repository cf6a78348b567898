#include <gmock/gmock.h>

#include "base/error.h"
#include "runtime/coordinator/pacer.h"
#include "runtime/coordinator/slot_plan.h"

namespace backstay::coordinator {
namespace {

TEST(SlotPlan, GivesUpReplicasOneByOneAndThenRefuses) {
  const JobSpec spec{.nodes = 3, .replicas = 2};
  const auto copies = [&](std::uint64_t budget) {
    const SlotPlan plan = plan_slots(spec, 100, budget, true);
    EXPECT_EQ(plan.concession.empty(), plan.replicas == 2);
    return std::pair(plan.slots, plan.replica_slots);
  };
  EXPECT_EQ(copies(900), std::pair(5, 4));
  EXPECT_EQ(copies(899), std::pair(5, 2));
  EXPECT_EQ(copies(699), std::pair(3, 0));
  EXPECT_THROW(copies(299), InputError);
}

// The stride that a pacer settles on, for steps of one second.
std::int64_t settled_stride(double cost, std::optional<Seconds> time_between_faults) {
  Pacer pacer((Interval()));
  Step review = pacer.resume(Step(0)).value();
  for (std::int64_t step = 1; step <= 100; ++step) {
    const bool snapshot = step % pacer.stride() == 0;
    proto::Progress done;
    done.set_step(step);
    done.set_kept(snapshot ? step : 0);
    // The first snapshot is slow, as first ones are.
    done.set_snapshot_seconds(step == 1 ? 50 : snapshot * cost);
    done.set_seconds(1 + done.snapshot_seconds());
    if (const auto pace = pacer.on_step(done, time_between_faults)) {
      EXPECT_LT(step + 2, review.value) << "a pace must leave well before it is needed";
      review = Step(pace->next_review());
    }
  }
  return pacer.stride();
}

TEST(Pacer, SpendsOnePercentUntilFaultsShowWhatIsBest) {
  EXPECT_EQ(settled_stride(0.001, std::nullopt), 1);
  EXPECT_EQ(settled_stride(0.001, Seconds(1e6)), 1);
  EXPECT_EQ(settled_stride(0.125, std::nullopt), 13);
  EXPECT_EQ(settled_stride(0.125, Seconds(100)), 5);
  EXPECT_EQ(settled_stride(2, std::nullopt), 30);
}

TEST(Interval, ReadsStepsTimesAndWords) {
  EXPECT_EQ(Interval::parse("50").steps, 50);
  EXPECT_EQ(Interval::parse("1.5m").time, Seconds(90));
  EXPECT_EQ(Interval::parse("auto").kind, Interval::Kind::automatic);
  EXPECT_FALSE(Interval::parse("-1").on());
  for (const char* text :
       {"", "0", "1.5", "-2", "0s", "5x", "nan", "infs", "99999999999999999999"}) {
    EXPECT_THROW(Interval::parse(text), InputError) << text;
  }
}

TEST(Injector, FiresOnceInAJobsLifeAcrossCoordinators) {
  const std::vector injections{Injection::parse("rank_hung@step=5,node=0", 2, 2)};
  Injector first(injections, 2, 2, {}, 1);
  EXPECT_THAT(first.pauses(), testing::ElementsAre(Step(5)));
  EXPECT_TRUE(first.due_at(Step(4)).empty());
  const Injector::Shot shot = first.due_at(Step(5)).at(0);
  EXPECT_EQ(shot.fault.rank, Rank(1));
  EXPECT_TRUE(first.due_at(Step(5)).empty());
  EXPECT_TRUE(Injector(injections, 2, 2, {shot.once.value()}, 1).due_at(Step(5)).empty());
}

}  // namespace
}  // namespace backstay::coordinator
