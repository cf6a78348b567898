#pragma once

#include <optional>

#include "tests/simulation/cluster.h"

namespace backstay::simulation {

// A seed's faults and other disturbances. Each blow comes some time after the last, or lies in wait
// for a moment.
class Storm {
 public:
  Storm(World& world, Cluster& cluster);

  // When the last blow's trouble ends; nothing while more are to come.
  std::optional<Instant> calm_at() const {
    return blows_left_ == 0 ? std::optional(calm_at_) : std::nullopt;
  }

 private:
  struct Blow {
    const char* name;
    int weight;
    // It must lead to no report of a fault.
    bool harmless;
    void (Storm::*deal)(Host& victim);
  };

  void plan_next();
  void deal(Host* coordinator);
  const Blow& pick_blow();
  // The end of a trouble that begins now.
  Instant until(Seconds length);
  Seconds any_length();

  void afflict_rank(Host& host, Ranks::Ailment ailment);
  void kill_rank(Host& host) { afflict_rank(host, Ranks::Ailment::killed); }
  void stop_rank(Host& host) { afflict_rank(host, Ranks::Ailment::stopped); }
  void block_rank(Host& host) { afflict_rank(host, Ranks::Ailment::stuck); }
  void break_collective(Host& host);
  void spoil_numbers(Host& host);
  void kill_agent(Host& host) { cluster_.kill(host); }
  void power_off(Host& host) { cluster_.power_off(host); }
  void kill_all(Host& /*host*/) { cluster_.kill_and_requeue_all(); }
  void lose_gpu(Host& host);
  void terminate(Host& host);
  void freeze(Host& host);
  void freeze_briefly(Host& host);
  void freeze_all(Host& host);
  void break_stream(Host& host);
  void stall_stream(Host& host);
  void delay_stream(Host& host);
  void partition(Host& host);
  void cut_link(Host& host);
  void cut_store(Host& host);
  void fail_copies(Host& host);
  void stop_job(Host& host);
  void roll_back(Host& host);
  void add_host(Host& host);

  World& world_;
  Cluster& cluster_;
  Random& random_;
  int blows_left_;
  // The kinds of blow that this seed leaves out, so that the rest meet more often.
  std::uint32_t omitted_ = 0;
  std::optional<Moment> ambush_;
  Instant calm_at_;
  Instant slow_until_;
  Instant paused_until_;
};

}  // namespace backstay::simulation
