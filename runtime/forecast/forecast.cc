#include "runtime/forecast/forecast.h"

#include <cmath>
#include <limits>
#include <random>
#include <utility>

#include "ckpt/wire.h"
#include "runtime/forecast/model_cluster.h"
#include "runtime/report/ledger.h"

namespace backstay::forecast {
namespace {

using ckpt::CheckpointId;
using coordinator::Interval;
using report::FaultKind;

// Of a processor, for a replica. The automatic interval goes by it.
constexpr double kBytesPerCpuSecond = 2e9;

coordinator::JobSpec spec_of(const Cluster& cluster, const Policy& policy) {
  coordinator::JobSpec spec;
  spec.nodes = cluster.modelled_nodes;
  spec.intervals = {policy.memory, policy.replica, {Interval::Kind::off}, policy.persistent};
  spec.replicas = std::min(1, spec.nodes - 1);
  spec.injections = cluster.injections;
  spec.last_step = Step(std::numeric_limits<std::int64_t>::max());
  // The job never gives up, and no host is worse than another.
  spec.max_restarts = std::numeric_limits<int>::max();
  spec.join_timeout = 4 * cluster.duration;
  spec.max_host_faults = 0;
  return spec;
}

// Model agents whose work takes time, and the faults that strike them.
class TimedCluster : ModelCluster {
 public:
  TimedCluster(const Cluster& cluster, const Policy& policy)
      : ModelCluster(spec_of(cluster, policy), {}),
        cluster_(cluster),
        node_bytes_(cluster.state_bytes / cluster.nodes),
        reserve_(policy.spares),
        random_(cluster.seed) {}

  report::Account run() && {
    on_event(report::CoordinatorStarted{});
    for (Node node; node.value < spec_.nodes; node = node + 1) {
      join(node);
    }
    call_up_spare();
    tick();
    plan_fault();
    const Instant end = now_ + cluster_.duration;
    while (agenda_.begin()->first <= end && !(cluster_.last_step && step_ >= cluster_.last_step)) {
      auto next = agenda_.extract(agenda_.begin());
      now_ = next.key();
      next.mapped()();
      if (exit) {
        throw Error("the simulated job failed: {}", exit->message());
      }
    }
    on_event(report::Waiting{});
    return std::move(ledger_).close();
  }

 private:
  // What a real agent's Holds and Steward would know.
  struct Detail {
    std::array<std::optional<CheckpointId>, proto::Lane_ARRAYSIZE> held;
    std::array<std::optional<CheckpointId>, proto::Lane_ARRAYSIZE> committed;
    // When its ranks will have parked. Nothing while they run.
    std::optional<Instant> ready_at;
    // Each order of a kind calls off the one before: by tier, and then Prepare and Restore.
    std::array<std::int64_t, proto::Tier_ARRAYSIZE + 1> orders{};
  };

  void on_event(const report::Event& event) override {
    ledger_.add(event, now_.time_since_epoch().count());
  }

  void answer(AgentId id, proto::Report& reply) override {
    if (reply.has_copied()) {
      reply.mutable_copied()->set_cpu_seconds(node_bytes_ / kBytesPerCpuSecond);
    }
    report(id, reply);
  }

  void obey(AgentId id, const proto::Command& command) override {
    if (command.has_heartbeat()) {
      return;
    }
    Detail& detail = details_[id];
    if (command.has_prepare()) {
      ++run_;
      detail.ready_at = detail.ready_at.value_or(now_ + cluster_.restart_time);
      return obey_after(*detail.ready_at - now_, id, proto::Tier_ARRAYSIZE, command);
    }
    if (command.has_restore()) {
      restored_ = ckpt::from_proto(command.restore().checkpoint());
      const auto& fetches = command.restore().fetches();
      const proto::Tier tier = fetches.empty() ? proto::MEMORY : fetches[0].sources(0).tier();
      return obey_after(time_to_move(tier), id, proto::Tier_ARRAYSIZE, command);
    }
    if (command.has_copy()) {
      // Its lineage is long, and of no use here.
      proto::Command brief;
      const proto::Copy& copy = command.copy();
      brief.mutable_copy()->set_tier(copy.tier());
      brief.mutable_copy()->set_round(copy.round());
      *brief.mutable_copy()->mutable_head()->mutable_checkpoint() = copy.head().checkpoint();
      return obey_after(time_to_move(copy.tier()), id, copy.tier(), std::move(brief));
    }
    take_note(id, command);
    ModelCluster::obey(id, command);
  }

  void take_note(AgentId id, const proto::Command& command) {
    Detail& detail = details_[id];
    if (command.has_hold()) {
      detail.held.at(command.hold().lane()) = ckpt::from_proto(command.hold().checkpoint());
    } else if (command.has_release()) {
      detail.held.at(command.release().lane()).reset();
    } else if (command.has_commit()) {
      // The memory and replica tiers have their lanes' numbers.
      const int lane = command.commit().tier();
      detail.committed.at(lane) = std::exchange(detail.held.at(lane), std::nullopt);
    } else if (command.has_cancel()) {
      ++detail.orders.at(command.cancel().tier());
    } else if (command.has_pace()) {
      stride_ = command.pace().stride();
    } else if (command.has_inject()) {
      strike(id, FaultKind{command.inject().kind()});
    } else if (command.has_resume()) {
      detail.ready_at.reset();
      stride_ = command.resume().stride();
      kept_ = stride_ > 0 ? restored_ : CheckpointId();
      begin_step(++run_);
    }
  }

  Seconds time_to_move(proto::Tier tier) const {
    if (tier == proto::PERSISTENT) {
      return Seconds(std::max(cluster_.state_bytes / cluster_.storage_bandwidth,
                              node_bytes_ / cluster_.network_bandwidth));
    }
    return Seconds(tier == proto::MEMORY ? 0 : node_bytes_ / cluster_.network_bandwidth);
  }

  void after(Seconds delay, std::function<void()> task) {
    agenda_.emplace(now_ + std::max(delay, Seconds()), std::move(task));
  }

  void obey_after(Seconds delay, AgentId id, int kind, proto::Command command) {
    after(delay, [=, this, order = ++details_[id].orders.at(kind), command = std::move(command)] {
      if (agents.contains(id) && !agents[id].silent && details_[id].orders[kind] == order) {
        ModelCluster::obey(id, command);
      }
    });
  }

  void tick() {
    beat();
    after(std::clamp(cluster_.step_time / 2, Seconds(0.1), coordinator::kSilenceLimit),
          [this] { tick(); });
  }

  // `run` is the stretch of training that the step belongs to.
  void begin_step(std::int64_t run) {
    after(cluster_.step_time, [=, this] {
      if (run != run_ || unseen_faults_ > 0) {
        return;
      }
      const Step step = step_ + 1;
      const bool is_kept = stride_ > 0 && step.value % stride_ == 0;
      const bool is_held = std::ranges::any_of(agents, [&](const auto& entry) {
        return std::ranges::count(details_[entry.first].held, CheckpointId{generation_, step}) > 0;
      });
      after(is_kept || is_held ? cluster_.snapshot_time : Seconds(), [=, this] {
        if (run == run_) {
          end_step(is_kept, is_kept || is_held);
          begin_step(run);
        }
      });
    });
  }

  void end_step(bool is_kept, bool is_snapshot) {
    kept_ = is_kept ? CheckpointId{generation_, step_ + 1} : kept_;
    for (auto& [id, agent] : agents) {
      const Detail& detail = details_[id];
      const auto is_free = [&](CheckpointId each) {
        return std::ranges::count(detail.held, each) + std::ranges::count(detail.committed, each) ==
               0;
      };
      std::erase_if(agent.own, [&](CheckpointId each) { return each != kept_ && is_free(each); });
      std::erase_if(agent.replicas, is_free);
    }
    const Seconds stall = is_snapshot ? cluster_.snapshot_time : Seconds();
    proto::Progress progress;
    progress.set_seconds((cluster_.step_time + stall).count());
    progress.set_snapshot_seconds(stall.count());
    progress.set_kept(kept_.step.value);
    complete_step(progress, is_snapshot);
  }

  double draw() { return std::ldexp(random_() >> 11U, -53); }

  void plan_fault() {
    if (!cluster_.fault_period) {
      return;
    }
    after(-std::log1p(-draw()) * *cluster_.fault_period, [this] {
      const auto kind =
          draw() < cluster_.node_loss_share ? FaultKind::node_lost : FaultKind::rank_killed;
      const Node node = stand_in_for(static_cast<int>(draw() * cluster_.nodes));
      const auto victim = std::ranges::find_if(agents, [&](const auto& entry) {
        return entry.second.node == node && !entry.second.silent;
      });
      // Nodes that idle while the job waits for another are taken not to fail.
      if (victim != agents.end() && coordinator_.status().nodes_missing == 0) {
        strike(victim->first, kind);
      }
      plan_fault();
    });
  }

  // Two faults in a row hit a node and its replica no more often than in the whole cluster.
  Node stand_in_for(int node) {
    const int apart = std::abs(node - std::exchange(last_victim_, node));
    const bool is_neighbour = apart == 1 || apart == cluster_.nodes - 1;
    last_stand_in_ = (last_stand_in_ + (is_neighbour ? 1 : 2)) % spec_.nodes;
    return Node(spec_.nodes == cluster_.nodes ? node : last_stand_in_);
  }

  void strike(AgentId id, FaultKind kind) {
    on_event(report::FaultInjected{kind});
    ++run_;
    ++unseen_faults_;
    const bool is_lost = agents.at(id).silent = kind == FaultKind::node_lost;
    // The coordinator itself drops a node that is silent for long.
    const Seconds unseen = is_lost ? std::min(cluster_.detection_time, coordinator::kSilenceLimit)
                                   : cluster_.detection_time;
    after(unseen, [=, this] {
      --unseen_faults_;
      for (auto& [each, detail] : details_) {
        detail.ready_at.reset();
      }
      if (is_lost) {
        replace(id);
      } else if (agents.contains(id)) {
        kill_rank(id);
      }
    });
  }

  void replace(AgentId id) {
    disconnect(id);
    details_.erase(id);
    call_up_spare();
    after(cluster_.repair_time, [this] {
      ++reserve_;
      call_up_spare();
    });
  }

  // One at a time stands by, since more would change no decision.
  void call_up_spare() {
    for (; reserve_ > 0 && std::ssize(agents) <= spec_.nodes; --reserve_) {
      join(std::nullopt);
    }
  }

  const Cluster& cluster_;
  const double node_bytes_;
  int reserve_;
  std::mt19937_64 random_;
  std::multimap<Instant, std::function<void()>> agenda_;
  std::map<AgentId, Detail> details_;
  report::Ledger ledger_;

  std::int64_t run_ = 0;
  std::int64_t stride_ = 0;
  CheckpointId restored_;
  // The memory tier's newest snapshot.
  CheckpointId kept_;
  int unseen_faults_ = 0;
  int last_victim_ = 0;
  int last_stand_in_ = 0;
};

}  // namespace

report::Account foretell(const Cluster& cluster, const Policy& policy) {
  return TimedCluster(cluster, policy).run();
}

}  // namespace backstay::forecast
