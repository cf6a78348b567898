#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "runtime/agent/controls.h"
#include "runtime/coordinator/generation_tally.h"
#include "tests/simulation/rank_process.h"

namespace backstay::simulation {

class Tiers;

// Stands for agent::Ranks.
class Ranks final : public agent::RankControl, RankProcess::Listener {
 public:
  enum class Ailment { killed, stopped, stuck };

  // `turn` runs its argument in a turn of the agent's thread, and gives it the time.
  using Turn = std::function<void(const std::function<void(Instant)>&)>;

  Ranks(World& world, Host& host, const Tiers& tiers, agent::Reporter report, Turn turn);

  void service(Instant now);
  // Strikes the node's rank with this remainder, if it has a process.
  void afflict(std::int64_t rank, Ailment ailment, Instant now);
  bool any_stuck() const;
  // Their host has lost power.
  void vanish();

  void prepare(agent::Post post, Instant now) override;
  bool all_parked() const override;
  std::vector<agent::Declaration> declarations() const override;
  void resume(const proto::Resume& resume, std::optional<ckpt::CheckpointId> start,
              const agent::SlotSets& slots, Instant now) override;
  void pass_on(const proto::Command& command, Instant now) override;
  void halt() override;
  void stand_by() override;
  proto::Whereabouts whereabouts() const override;
  std::optional<Step> settled() const override;
  Step completed() const override { return completed_; }

 private:
  enum class Mode { idle, preparing, training };

  struct Seat {
    Rank rank;
    RankProcess* process = nullptr;
    bool parked = false;
    bool training = false;
    bool condemned = false;
    bool awaited = false;
    Instant since;
    Step settled;
    // When its process is seen to have ended, and to be stopped.
    std::optional<Instant> ends_at;
    std::optional<Instant> stopped_at;
    std::optional<proto::Fault> sentence;
  };

  void on_park(Rank rank) override;
  void on_offer(Rank rank) override;
  void on_step(Rank rank, const proto::Progress& step) override;
  void on_rejection(Step step) override;
  void on_finish(Rank rank, Step step) override;

  Seat& seat_of(Rank rank) { return seats_.at(rank - seats_.front().rank); }
  std::optional<proto::Fault> judge(const Seat& seat, Instant now) const;
  void start(Seat& seat);

  World& world_;
  Host& host_;
  const Tiers& tiers_;
  agent::Reporter report_;
  Turn turn_;
  int count_;
  std::deque<RankProcess> processes_;
  std::vector<Seat> seats_;
  int nodes_ = 0;
  Mode mode_ = Mode::idle;
  Generation generation_;
  coordinator::GenerationTally tally_;
  Step completed_;
};

}  // namespace backstay::simulation
