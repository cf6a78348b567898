#include <gmock/gmock.h>

#include <sys/prctl.h>
#include <sys/wait.h>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/process.h"
#include "ckpt/catalog.h"
#include "runtime/agent/simulation.h"
#include "tests/ckpt/fixtures.h"

namespace backstay::agent {
namespace {

using nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;

// Real agents, a real coordinator, and two nodes of counting ranks.
class CountingJob : public testing::Test {
 protected:
  static constexpr int kSteps = 100;

  CountingJob() {
    options_.spec = {.name = "job", .nodes = 2, .replicas = 1, .last_step = Step(kSteps)};
    options_.spec.intervals[static_cast<int>(ckpt::Tier::local)] =
        coordinator::Interval::parse("-1");
    options_.billing = {.last_step = Step(kSteps), .log_interval = kSteps};
    options_.job_dir = options_.persistent_dir = store_.describe("");
    options_.address = "127.0.0.1";
    options_.memory_budget = kMiB;
  }

  Outcome run(const char* cost, int slip, const char* fault) {
    return run({"counting_rank", std::to_string(kSteps), cost, std::to_string(slip)}, {fault});
  }

  Outcome run(std::vector<std::string> command, const std::vector<std::string>& faults = {}) {
    command[0] = std::filesystem::read_symlink("/proc/self/exe").replace_filename(command[0]);
    options_.command = [=](int /*nodes*/) { return command; };
    for (const std::string& fault : faults) {
      options_.spec.injections.push_back(coordinator::Injection::parse(fault, 2, 1));
    }
    return simulate_nodes(options_, 2, true);
  }

  std::vector<json> events(const std::string& name) {
    std::vector<json> found;
    std::istringstream lines(store_.get("events.jsonl", kMiB));
    for (std::string line; std::getline(lines, line);) {
      if (json event = json::parse(line); event["event"] == name) {
        found.push_back(std::move(event));
      }
    }
    return found;
  }

  ckpt::ScratchStore store_;
  AgentOptions options_;
};

TEST_F(CountingJob, StateThatPeersHoldAlikeIsNotSentAndCostsNoStepWhenANodeGoes) {
  ASSERT_EQ(run("0", 0, "node_lost@step=6").status, ExitStatus::finished);

  EXPECT_EQ(events("planned").at(0)["replica_slots"], 0);
  EXPECT_EQ(events("restored").at(0)["step"], 6);
  EXPECT_EQ(events("restored").at(0)["sources"], json({"memory", "replica"}));
  EXPECT_EQ(events("step").back()["loss"], kSteps * (kSteps + 1) / 2);
  const ckpt::CheckpointId last = ckpt::list_checkpoints(store_).back().id;
  EXPECT_THAT(ckpt::read_manifest_head(store_, last).ranks_here, ElementsAre(Rank(0)));
}

TEST_F(CountingJob, CostlySnapshotsAreTakenLessOftenAndStillByEveryRank) {
  options_.spec.replicas = 0;
  ASSERT_EQ(run("0.02", 0, "rank_killed@step=67").status, ExitStatus::finished);

  const json restored = events("restored").at(0);
  std::vector<int> snapshots;
  for (const json& commit : events("committed")) {
    if (commit["time"] < restored["time"]) {
      snapshots.push_back(commit["step"]);
    }
  }
  EXPECT_LT(snapshots.size(), 30U);
  EXPECT_EQ(restored["step"], snapshots.back());
  EXPECT_EQ(events("step").back()["loss"], kSteps * (kSteps + 1) / 2);
}

TEST_F(CountingJob, RanksThatStopBeingAlikeAreNeverSaved) {
  const Outcome outcome = run("0", 50, "rank_killed@step=999");

  EXPECT_EQ(outcome.status, ExitStatus::failed);
  EXPECT_THAT(outcome.message, HasSubstr("alike differ"));
  EXPECT_TRUE(ckpt::list_checkpoints(store_).empty());
}

class ScriptedJob : public CountingJob {
 protected:
  ScriptedJob() {
    options_.spec.last_step = Step(20);
    options_.spec.timeout_floor = Seconds(0.5);
    options_.spec.intervals[static_cast<int>(ckpt::Tier::memory)] =
        coordinator::Interval::parse("1");
  }
};

TEST_F(ScriptedJob, SlowStartsAndPhasesAreNoFaultsAndAHangAfterThemIs) {
  ASSERT_EQ(run({"scripted_rank", "slow-start", "evaluate"}, {"rank_stuck@step=9,rank=0"}).status,
            ExitStatus::finished);

  ASSERT_EQ(events("fault").size(), 1U);
  const json fault = events("fault")[0];
  EXPECT_EQ(fault["kind"], "rank_stuck");
  EXPECT_EQ(fault["rank"], 0);
  EXPECT_EQ(fault["waiting"], json::array({1}));
  EXPECT_THAT(fault["reason"].get<std::string>(), HasSubstr("step 10"));
  EXPECT_EQ(events("restored").at(0)["step"], 9);
}

TEST_F(ScriptedJob, ARankThatBlocksOnItsWayOutIsKilled) {
  options_.spec.timeout_floor = Seconds(1000);
  ASSERT_EQ(run({"scripted_rank", "exit-hook"}).status, ExitStatus::finished);

  EXPECT_EQ(events("fault").at(0)["rank"], 1);
  EXPECT_THAT(events("fault").at(0)["reason"].get<std::string>(), HasSubstr("no such key"));
  EXPECT_EQ(events("restored").at(0)["step"], 4);
}

TEST_F(ScriptedJob, AnErrorAtOneStepEachTimeEndsTheJobWithTheFirst) {
  const Outcome outcome = run({"scripted_rank", "raise"});

  EXPECT_EQ(outcome.status, ExitStatus::failed);
  EXPECT_EQ(events("restored").size(), 5U);
  EXPECT_THAT(outcome.message, HasSubstr(events("fault").at(0)["reason"].get<std::string>()));
}

TEST_F(ScriptedJob, NoDescendantOutlivesAKilledRankOrAgentAndNoOtherProcessIsTouched) {
  setenv("DESCENDANTS", store_.describe("descendants").c_str(), 1);
  // So that orphans come to us, and can be seen to have been killed.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  Process bystander = Process::fork([] { return pause(); });
  ASSERT_EQ(
      run({"scripted_rank", "descendants"}, {"rank_killed@step=4", "node_lost@step=8"}).status,
      ExitStatus::finished);

  EXPECT_EQ(events("restored").size(), 2U);
  std::istringstream listed(store_.get("descendants", kMiB));
  int count = 0;
  for (pid_t pid = 0; listed >> pid; ++count) {
    int status = 0;
    ASSERT_EQ(waitpid(pid, &status, 0), pid);
    EXPECT_EQ(WTERMSIG(status), SIGKILL);
  }
  EXPECT_GE(count, 8);
  EXPECT_FALSE(bystander.ended());
}

}  // namespace
}  // namespace backstay::agent
