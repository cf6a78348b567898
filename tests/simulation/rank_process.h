#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "tests/simulation/world.h"

namespace backstay::simulation {

// Stands for the trainer and the rank library: rank::Client and rank::Snapshots.
class RankProcess {
 public:
  // Its agent's end of the socket.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void on_park(Rank rank) = 0;
    virtual void on_offer(Rank rank) = 0;
    virtual void on_step(Rank rank, const proto::Progress& step) = 0;
    virtual void on_rejection(Step step) = 0;
    virtual void on_finish(Rank rank, Step step) = 0;
  };

  RankProcess(World& world, Host& host, Listener& agent, Rank rank, int ranks);

  void resume(const proto::Resume& order, std::optional<ckpt::CheckpointId> start,
              std::shared_ptr<Slots> slots);
  // Takes an Exchanged, a Pace or a Proceed.
  void tell(const proto::Command& command);
  void interrupt();

  void kill();
  // Its host has lost power, or it has had SIGSTOP. Its peers notice neither.
  void halt() { process_.alive = false; }
  // It will never leave its next step.
  void get_stuck() { stuck_ = true; }

  bool is_stuck() const { return stuck_ && process_.alive; }
  bool communicating() const { return communicating_; }
  std::int64_t collectives() const { return collectives_; }

 private:
  struct Start {
    proto::Resume order;
    std::optional<ckpt::CheckpointId> checkpoint;
    std::shared_ptr<Slots> slots;
  };

  Task<> run();
  // These return false if the generation ends first.
  Task<bool> train(Start start);
  Task<bool> take_step(Step step);
  Task<bool> reduce(Step step);
  Task<bool> await(std::function<bool()> arrived);

  Step load(const Start& start);
  bool compute(Step step);
  bool on_stride(Step step) const { return stride_ > 0 && step.value % stride_ == 0; }
  int claim_slot();
  void leave_peers();

  World& world_;
  Process process_;
  Listener& agent_;
  Rank rank_;
  int ranks_;
  Bell bell_;

  std::optional<Start> next_;
  bool interrupted_ = false;
  bool exchanged_ = false;
  int proceeds_ = 0;
  std::deque<proto::Pace> paces_;
  bool stuck_ = false;
  bool communicating_ = false;
  std::int64_t collectives_ = 0;

  Generation generation_;
  Peers* peers_ = nullptr;
  std::vector<rank::Amendment> amendments_;
  State state_;
  std::shared_ptr<Slots> slots_;
  std::int64_t stride_ = 0;
  int current_slot_ = 0;
  std::optional<int> kept_slot_;
  Step kept_step_;
};

}  // namespace backstay::simulation
