#pragma once

#include <functional>
#include <optional>

#include "runtime/agent/steward.h"
#include "tests/simulation/election.h"
#include "tests/simulation/ranks.h"
#include "tests/simulation/tiers.h"

namespace backstay::simulation {

// Stands for an agent's process, around a real Steward.
class Agent {
 public:
  // `on_exit` is called if it ends of its own accord.
  Agent(World& world, Host& host, std::optional<Node> node, std::function<void()> on_exit);

  bool alive() const { return process_.alive; }
  bool has_stuck_rank() const { return ranks_.any_stuck(); }

  // With its ranks and its coordinator. If the host has no power, their peers aren't told.
  void kill();
  // SIGTERM.
  void stop();
  void afflict_rank(std::int64_t rank, Ranks::Ailment ailment);
  void lose_gpu() { gpu_failed_ = true; }
  void break_stream();
  void stall_stream(Instant until);

 private:
  void turn(const std::function<void(Instant)>& work);
  void tick();
  void send(proto::Report report);
  Task<> attend();
  void obey(const proto::Command& command, Instant now);
  void exit();
  void end_process();

  World& world_;
  Process process_;
  std::function<void()> on_exit_;
  agent::AgentOptions options_;
  WatchClock clock_;
  Tiers tiers_;
  Ranks ranks_;
  agent::Steward steward_;
  Election election_;
  Stream* stream_ = nullptr;
  bool gpu_failed_ = false;
};

}  // namespace backstay::simulation
