#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "proto/coordinator.pb.h"
#include "runtime/agent/controls.h"
#include "runtime/agent/rank_process.h"
#include "runtime/coordinator/generation_tally.h"

namespace backstay::agent {

// Starts, watches and replaces a node's rank processes, and speaks for them to the coordinator.
// It belongs to the agent's thread. Times come from a WatchClock.
class Ranks final : public RankControl {
 public:
  Ranks(const AgentOptions& options, Reporter report);

  // The sockets that service() reads.
  std::vector<int> sockets() const;
  // Hears from the ranks, judges them, and replaces the dead if the node is preparing.
  void service(Instant now);
  // Set once a rank has had a signal to stop.
  const std::optional<std::string>& stop_request() const { return stop_request_; }

  void prepare(Post post, Instant now) override;
  bool all_parked() const override;
  std::vector<Declaration> declarations() const override;
  void resume(const proto::Resume& resume, std::optional<ckpt::CheckpointId> start,
              const SlotSets& slots, Instant now) override;
  void pass_on(const proto::Command& command, Instant now) override;
  void halt() override;
  // It keeps a process standing by for each.
  void stand_by() override;

  proto::Whereabouts whereabouts() const override;
  std::optional<Step> settled() const override;
  Step completed() const override { return completed_; }

  void signal(Rank rank, int number);
  void signal_all(int number);
  void afflict(Rank rank, rank::Affliction affliction);

 private:
  enum class Mode { idle, preparing, training };

  struct Seat {
    Rank rank;
    std::unique_ptr<RankProcess> process;
    Declaration declared;
    bool parked = false;
    // It has been resumed in this process, and hasn't finished.
    bool training = false;
    bool condemned = false;
    // The coordinator wants it replaced, but its process hasn't gone yet.
    bool awaited = false;
    // When it last parked, completed a step or was told to stop.
    Instant since;
    Step settled;
    float compute_seconds = 0;
    // Those that it has entered since its last step.
    std::set<std::string> phases;
    // It is to be killed for this once it has shown its stack, or at that time.
    std::optional<proto::Fault> sentence;
    Instant sentence_due;
  };

  void hear(Seat& seat, rank::Message message, Instant now);
  void on_park(Seat& seat, rank::Park park, Instant now);
  void on_step(Seat& seat, const rank::StepDone& done, Instant now);
  std::optional<Verdict> judge_progress(const Seat& seat, Instant now) const;
  void on_rejection(const rank::Rejection& rejection);
  void judge(Seat& seat, bool ended, Instant now);
  void sentence(Seat& seat, proto::Fault fault, Instant now);
  void condemn(Seat& seat, proto::Fault fault);
  void broadcast(const rank::Message& message);
  Seat* find(Rank rank);
  void start(Seat& seat, Instant now);
  void refill_standbys(std::size_t count);
  void abort(ExitStatus status, const std::string& message);

  const AgentOptions& options_;
  Reporter report_;
  std::vector<Seat> seats_;
  std::vector<std::unique_ptr<RankProcess>> standbys_;
  // The size of job that the standbys were started for.
  int nodes_;
  std::optional<std::string> stop_request_;
  Mode mode_ = Mode::idle;
  Generation generation_;
  coordinator::GenerationTally tally_;
  Step completed_;
};

}  // namespace backstay::agent
