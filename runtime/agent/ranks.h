#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "proto/coordinator.pb.h"
#include "runtime/agent/controls.h"
#include "runtime/agent/starter.h"
#include "runtime/coordinator/generation_tally.h"

namespace backstay::agent {

// Starts, watches and replaces a node's rank processes, and speaks for them to the coordinator.
// It belongs to the agent's thread. Times come from a WatchClock.
class Ranks final : public RankControl {
 public:
  Ranks(const AgentOptions& options, Reporter report);

  // The sockets that service() reads.
  std::vector<int> sockets() const;
  // Whether service() has something to do within milliseconds, with no sign on any of them.
  bool is_pressed() const;
  // Hears from the ranks, judges them, and replaces the dead if the node is preparing.
  void service(Instant now);
  // Set once a rank has had a signal to stop.
  const std::optional<std::string>& stop_request() const { return stop_request_; }

  void prepare(Post post, Instant now) override;
  bool all_parked() const override;
  std::vector<Declaration> declarations() const override;
  proto::Rendezvous rendezvous() override;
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

  // At the job's end: signals the ranks of a script that has never joined, and kills all others.
  void ask_to_exit(int number);
  bool any_is_exiting(Instant now);

 private:
  // While clearing, a script's ranks are ended ahead of a launch.
  enum class Mode { idle, clearing, preparing, training };

  struct Seat {
    Rank rank;
    std::unique_ptr<RankProcess> process;
    Declaration declared;
    bool parked = false;
    // It has been resumed in this process, and hasn't finished.
    bool training = false;
    bool condemned = false;
    // Though condemned, it has a moment for its exit hooks.
    bool is_exiting = false;
    // Its script has run to its end.
    bool exited = false;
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

  // rank_reports.cc: what ranks say, and what the coordinator is told of it.
  void hear(Seat& seat, rank::Message message, Instant now);
  void on_park(Seat& seat, rank::Park park, Instant now);
  void on_step(Seat& seat, const rank::StepDone& done, Instant now);
  void on_rejection(const rank::Rejection& rejection);
  void on_finish(Step step);
  void on_exit(Seat& seat);
  void abort(ExitStatus status, const std::string& message);

  // ranks.cc: starting, judging and ending them.
  std::optional<Verdict> judge_progress(const Seat& seat, Instant now) const;
  void clear();
  void launch(const proto::Launch& order, Instant now);
  void judge(Seat& seat, bool dead, Instant now);
  void sentence(Seat& seat, proto::Fault fault, Instant now);
  void condemn(Seat& seat, proto::Fault fault);
  void broadcast(const rank::Message& message);
  Seat* find(Rank rank);
  void start(Seat& seat, Instant now, const proto::Launch& launch = {});

  const AgentOptions& options_;
  Reporter report_;
  const std::unique_ptr<Starter> starter_;
  std::vector<Seat> seats_;
  int nodes_;
  std::optional<std::string> stop_request_;
  Mode mode_ = Mode::idle;
  Generation generation_;
  coordinator::GenerationTally tally_;
  Step completed_;
};

}  // namespace backstay::agent
