#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "proto/coordinator.pb.h"
#include "runtime/agent/node_memory.h"
#include "runtime/agent/rank_process.h"
#include "runtime/coordinator/generation_tally.h"

namespace backstay::agent {

// Sends a report to the coordinator, or drops it if there is none at present.
using Reporter = std::function<void(proto::Report)>;

// Starts, watches and replaces a node's rank processes, and speaks for them to the coordinator.
// It belongs to the agent's thread. Times come from a WatchClock.
class Ranks {
 public:
  Ranks(const AgentOptions& options, Reporter report);

  // The sockets that service() reads.
  std::vector<int> sockets() const;
  // Hears from the ranks, judges them, and replaces the dead if the node is preparing.
  void service(Instant now);

  // Ends the generation, and brings every rank of `node` to life and to a halt.
  void prepare(Node node, Instant now);
  bool all_parked() const;
  // Once all are parked, what each has declared.
  std::vector<Declaration> declarations() const;
  // `slots` are the ranks' own, in order, and hold `start`.
  void resume(const proto::Resume& resume, std::optional<ckpt::CheckpointId> start,
              const SlotSets& slots, Instant now);
  // Stops training for good, with the ranks' state left in their slots.
  void halt();
  // Ends the ranks, and keeps a process standing by for each.
  void stand_by();

  void broadcast(const rank::Message& message);
  void signal(Rank rank, int number);
  void kill_all();

  // While a generation is open, no rank will publish a step up to this one any more.
  std::optional<Step> settled() const;
  Step completed() const { return completed_; }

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
  };

  void hear(Seat& seat, rank::Message message, Instant now);
  void on_park(Seat& seat, rank::Park park, Instant now);
  void on_step(Seat& seat, const rank::StepDone& done, Instant now);
  std::optional<Verdict> judge_progress(const Seat& seat, Instant now) const;
  void condemn(Seat& seat, const Verdict& verdict);
  void start(Seat& seat, Instant now);
  void refill_standbys(std::size_t count);
  void abort(ExitStatus status, const std::string& message);

  const AgentOptions& options_;
  Reporter report_;
  std::vector<Seat> seats_;
  std::vector<std::unique_ptr<RankProcess>> standbys_;
  Mode mode_ = Mode::idle;
  Generation generation_;
  coordinator::GenerationTally tally_;
  Step completed_;
};

}  // namespace backstay::agent
