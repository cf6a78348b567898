#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "ckpt/catalog.h"
#include "runtime/agent/simulation.h"
#include "tests/ckpt/fixtures.h"

namespace backstay::agent {
namespace {

using nlohmann::json;
using testing::ElementsAre;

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
    const auto tests = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    options_.command = [=](int /*nodes*/) -> std::vector<std::string> {
      return {tests / "counting_rank", std::to_string(kSteps), cost, std::to_string(slip)};
    };
    options_.spec.injections = {coordinator::Injection::parse(fault, 2, 1)};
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
  EXPECT_THAT(outcome.message, testing::HasSubstr("alike differ"));
  EXPECT_TRUE(ckpt::list_checkpoints(store_).empty());
}

}  // namespace
}  // namespace backstay::agent
