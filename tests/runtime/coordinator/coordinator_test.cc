#include <gmock/gmock.h>

#include "tests/runtime/coordinator/model_job.h"

namespace backstay::coordinator {
namespace {

using ckpt::Tier;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr AgentId kFirst(1);
constexpr AgentId kSecond(2);

// Three nodes, which have joined and are training.
std::unique_ptr<ModelJob> start(const char* replica, const char* local, const char* persistent,
                                int max_host_faults = 3) {
  JobSpec spec{.nodes = 3, .replicas = 1, .max_restarts = 2, .last_step = Step(1000)};
  spec.intervals = {Interval(), Interval::parse(replica), Interval::parse(local),
                    Interval::parse(persistent)};
  spec.max_host_faults = max_host_faults;
  auto job = std::make_unique<ModelJob>(spec);
  for (int node = 0; node < spec.nodes; ++node) {
    job->join(Node(node));
  }
  return job;
}

std::vector<std::int64_t> restored_steps(const ModelJob& job) {
  std::vector<std::int64_t> steps;
  for (const report::Restored& restored : job.events<report::Restored>()) {
    steps.push_back(restored.step.value);
  }
  return steps;
}

TEST(Coordinator, RestoresTheNewestStepThatEveryRankHas) {
  const auto job = start("-1", "-1", "-1");
  job->train(7);
  auto& behind = job->agents[kSecond].own;
  behind.erase(*behind.rbegin());
  job->kill_rank(kFirst);
  EXPECT_THAT(restored_steps(*job), ElementsAre(6));
}

TEST(Coordinator, NeverReturnsToAnAbandonedHistory) {
  const auto job = start("-1", "-1", "-1");
  job->train(7);
  job->damaged = {Step(7), Step(6)};
  job->kill_rank(kFirst);
  job->damaged.clear();
  job->kill_rank(kFirst);
  EXPECT_THAT(restored_steps(*job), ElementsAre(5, 5));
}

TEST(Coordinator, ASpareTakesASilentNodesPlaceAndRedundancyIsRebuilt) {
  const auto job = start("5", "-1", "-1");
  const AgentId spare = job->join(std::nullopt);
  job->train(12);
  job->agents[kSecond].silent = true;
  job->wait(kSilenceLimit);
  EXPECT_THAT(job->events<report::Fault>(), IsEmpty());

  job->wait(Seconds(0.5));
  EXPECT_EQ(job->agents[spare].node, Node(1));
  EXPECT_THAT(restored_steps(*job), ElementsAre(10));
  EXPECT_THAT(job->events<report::Restored>()[0].sources, ElementsAre(Tier::memory, Tier::replica));
  EXPECT_THAT(job->committed(Tier::replica), ElementsAre(5, 10, 10));
}

TEST(Coordinator, AStalledUploadSkipsStepsAndDelaysNoFasterTier) {
  const auto job = start("5", "10", "10");
  job->stall(Tier::persistent);
  job->train(35);
  job->release();
  job->train(5);
  EXPECT_THAT(job->committed(Tier::replica), ElementsAre(5, 10, 15, 20, 25, 30, 35, 40));
  EXPECT_THAT(job->committed(Tier::local), ElementsAre(10, 20, 30, 40));
  EXPECT_THAT(job->committed(Tier::persistent), ElementsAre(10, 40));
  EXPECT_EQ(job->events<report::Committed>().back().skipped, 2);
}

TEST(Coordinator, AnAncestorsUploadGoesOnAcrossARecovery) {
  const auto job = start("-1", "-1", "10");
  job->stall(Tier::persistent);
  job->train(12);
  job->kill_rank(kFirst);
  job->release();
  EXPECT_THAT(job->committed(Tier::persistent), ElementsAre(10));
}

TEST(Coordinator, AnUploadOfAnAbandonedStepIsNeverCommitted) {
  const auto job = start("7", "-1", "10");
  job->stall(Tier::persistent);
  job->train(12);
  job->disconnect(kSecond);
  job->join(std::nullopt);
  job->release();
  EXPECT_THAT(restored_steps(*job), ElementsAre(7));
  EXPECT_THAT(job->committed(Tier::persistent), IsEmpty());
}

void ask_to_stop(ModelJob& job, AgentId agent) {
  proto::Report report;
  report.mutable_stop();
  job.report(agent, report);
}

TEST(Coordinator, NoUploadStartsWhileAnAbandonedOneIsBeingRemoved) {
  const auto job = start("10", "-1", "10");
  job->stall(Tier::persistent);
  job->train(12);
  job->disconnect(kSecond);
  job->release();
  ask_to_stop(*job, kFirst);
  job->wait(Seconds(1));
  EXPECT_FALSE(job->exit);

  job->finish_discard();
  job->wait(Seconds(1));
  EXPECT_THAT(job->committed(Tier::persistent), ElementsAre(10));
  EXPECT_EQ(job->exit.value().status(), static_cast<int>(ExitStatus::requeue));
}

TEST(Coordinator, AnExcludedHostIsToldToCallOffItsUpload) {
  const auto job = start("-1", "-1", "10", 1);
  job->join(std::nullopt);
  job->stall(Tier::persistent);
  job->train(12);
  job->kill_rank(kSecond);
  EXPECT_THAT(job->cancelled[kSecond], ElementsAre(proto::PERSISTENT));
}

TEST(Coordinator, AnExcludedHostThatIsNeededAgainKeepsTheOnlyReplicas) {
  const auto job = start("5", "-1", "-1", 1);
  const AgentId spare = job->join(std::nullopt);
  job->train(7);
  job->stall(Tier::replica);
  job->kill_rank(kSecond);
  job->disconnect(kFirst);
  job->wait(Seconds(0.25));

  EXPECT_EQ(job->agents[kSecond].node, Node(1));
  EXPECT_EQ(job->agents[spare].node, Node(0));
  EXPECT_THAT(restored_steps(*job), ElementsAre(7, 5));
}

TEST(Coordinator, AnExcludedHostThatGaveUpOnItsStreamHasTimeToRejoin) {
  const auto job = start("-1", "-1", "-1", 1);
  const AgentId spare = job->join(std::nullopt);
  job->train(7);
  const ckpt::CheckpointId newest = *job->agents[kSecond].own.rbegin();
  proto::Report beat;
  beat.mutable_heartbeat()->set_seconds_unheard(kSilenceLimit.count());
  job->report(kSecond, beat);
  job->agents[kSecond].silent = true;
  job->kill_rank(kSecond);
  job->disconnect(kSecond);
  job->wait(Seconds(1));
  job->rejoin(Node(1), newest, std::nullopt);
  job->wait(Seconds(1));

  EXPECT_EQ(job->agents[spare].node, Node(1));
  EXPECT_THAT(restored_steps(*job), ElementsAre(7));
}

TEST(Coordinator, AClosingSaveIsTriedAgainWithNothingRemovedWhenItsLastCopyFails) {
  const auto job = start("-1", "-1", "100");
  job->train(3);
  job->unlucky = {AgentId(3)};
  ask_to_stop(*job, kFirst);
  job->train(3);
  job->wait(Seconds(2));

  EXPECT_THAT(job->events<report::Warning>(), testing::SizeIs(1));
  EXPECT_EQ(job->exit.value().status(), static_cast<int>(ExitStatus::requeue));
}

// A coordinator that has taken over a job of three nodes at step 20.
class Failover : public testing::Test {
 protected:
  static constexpr ckpt::CheckpointId kNewest{Generation(50), Step(20)};

  ModelJob job_{{.nodes = 3, .replicas = 1, .last_step = Step(1000)},
                {.base = Generation(100), .predecessor = Predecessor::vanished}};
};

TEST_F(Failover, SparesDoNotTakeTheSeatOfASurvivorThatIsLate) {
  job_.rejoin(Node(1), kNewest, Node(0));
  job_.join(std::nullopt);
  job_.join(std::nullopt);
  job_.wait(Seconds(4));
  const AgentId late = job_.rejoin(Node(2), kNewest, Node(0));

  EXPECT_EQ(job_.agents[late].node, Node(2));
  EXPECT_THAT(restored_steps(job_), ElementsAre(20));
}

TEST_F(Failover, AStopWaitsForASurvivorThatIsLate) {
  ask_to_stop(job_, job_.rejoin(Node(1), kNewest, Node(0)));
  job_.wait(Seconds(4));
  job_.rejoin(Node(2), kNewest, Node(0));
  job_.wait(Seconds(0.25));

  EXPECT_EQ(job_.events<report::Stopped>().at(0).step, Step(20));
}

TEST(Coordinator, ASuccessorWaitsForTheAgentThatReplacedAStaleOne) {
  const ckpt::ManifestHead stored{{Generation(51), Step(10)}, {Generation(51)}};
  ModelJob job({.nodes = 1, .last_step = Step(1000)}, {.base = Generation(100),
                                                       .stored = {{stored.checkpoint, stored}},
                                                       .predecessor = Predecessor::vanished});
  job.rejoin(Node(0), {Generation(50), Step(8)}, std::nullopt);
  job.wait(Seconds(1));
  job.rejoin(Node(0), {Generation(51), Step(20)}, std::nullopt);

  EXPECT_THAT(restored_steps(job), ElementsAre(20));
}

TEST(Coordinator, AutomaticReplicasTakeOnePercentOfTheTime) {
  const auto job = start("auto", "-1", "-1");
  for (int second = 0; second < 12; ++second) {
    job->train(1);
    job->wait(Seconds(1));
  }
  // The model's copies cost 50 ms.
  EXPECT_THAT(job->committed(Tier::replica), ElementsAre(1, 5, 10));
}

TEST(Coordinator, AStepHasTheMeanOfItsValuesAndItsTimeLeavesOutEvaluation) {
  const auto job = start("-1", "-1", "-1");
  for (const auto& [id, agent] : job->agents) {
    proto::Report report;
    proto::Progress& progress = *report.mutable_progress();
    progress.set_generation(agent.generation.value);
    progress.set_step(1);
    progress.set_seconds(10);
    for (const char* name : {"eval", "data"}) {
      proto::PhaseTime& phase = *progress.add_phases();
      phase.set_name(name);
      phase.set_seconds(id.value);
    }
    proto::Value& value = *progress.add_values();
    value.set_name(id == kFirst ? "lr" : "test_loss");
    value.set_value(id.value);
    job->report(id, report);
  }
  const report::StepDone step = job->events<report::StepDone>().at(0);
  EXPECT_EQ(step.duration, Seconds(7));
  EXPECT_THAT(step.values, ElementsAre(testing::Pair("lr", 1), testing::Pair("test_loss", 2.5)));
}

TEST(Coordinator, ItsStatusForetellsWhatALostNodeCosts) {
  const auto job = start("5", "-1", "4");
  job->join(std::nullopt);
  job->train(7);
  const report::Status status = job->status();
  EXPECT_EQ(status.spares, 1);
  EXPECT_THAT(status.newest, ElementsAre(Step(7), Step(5), std::nullopt, Step(4)));
  const report::Exposure foretold = report::exposure_of(status)[1];

  job->disconnect(kSecond);
  EXPECT_EQ(job->events<report::Restored>().at(0).step, foretold.step);
  EXPECT_EQ(job->events<report::Restored>().at(0).redone_steps, foretold.lost_steps);
}

TEST(Coordinator, OnlyANewHighestStepRefillsTheRestartBudget) {
  const auto job = start("-1", "-1", "-1");
  for (int round = 0; round < 3; ++round) {
    job->train(1);
    job->kill_rank(kFirst);
    job->kill_rank(kSecond);
  }
  EXPECT_FALSE(job->exit);

  job->kill_rank(kFirst);
  EXPECT_EQ(job->exit.value().status(), static_cast<int>(ExitStatus::failed));
  EXPECT_THAT(job->exit->message(), HasSubstr("rank 0 on node 0 died at step 3"));
}

}  // namespace
}  // namespace backstay::coordinator
