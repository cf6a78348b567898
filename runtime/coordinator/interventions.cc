// The coordinator's handling of operators' requests, injected faults and rollbacks.

#include <limits>
#include <utility>

#include "ckpt/wire.h"
#include "runtime/coordinator/coordinator.h"

namespace backstay::coordinator {

using report::FaultKind;

void Coordinator::on_request(AgentId asker, const proto::Request& request) try {
  const bool is_ending = stopping_ || disks_.halted() || relayout_since_;
  if (request.has_stop()) {
    stoppers_.insert(asker);
    stop(request.stop().reason());
  } else if (request.has_inject()) {
    const auto injection =
        Injection::parse(request.inject(), spec_.nodes, spec_.ranks_per_node, true);
    if ((!timeline_.training && !runs_unjoined()) || is_ending) {
      return answer(asker, ExitStatus::requeue, "the job is not training");
    }
    const Injector::Shot shot = injector_.aim(injection);
    const report::Fault victim{shot.fault.kind, "", shot.fault.node, shot.fault.rank};
    answer(asker, ExitStatus::finished,
           fmt::format("injecting {} into {}", name_of(victim.kind), report::culprit_of(victim)));
    inject({shot}, std::nullopt);
  } else if (is_ending || reversal_) {
    answer(asker, ExitStatus::requeue, "the job is saving, or is being rolled back");
  } else if (request.has_roll_back()) {
    const ckpt::ManifestHead target = ckpt::from_proto(request.roll_back().target());
    proto::Amendment amendment = request.roll_back().amendment();
    if (const auto lr = spec_.recipe.settings.find("--lr"); lr != spec_.recipe.settings.end()) {
      amendment.set_replaced_lr(lr->second);
    }
    last_generation_ = last_generation_ + 1;
    end_generation();
    roll_back({history_.plan_return(last_generation_, target, amendment), target.checkpoint, true},
              asker);
  }
} catch (const InputError& error) {
  answer(asker, ExitStatus::bad_input, error.what());
}

void Coordinator::inject(std::vector<Injector::Shot> shots, std::optional<Generation> paused) {
  if (shots.empty()) {
    return;
  }
  ++injections_marking_;
  actions_.emplace_back(MarkInjected{std::move(shots), paused});
}

Actions Coordinator::on_marked(const MarkInjected& order, Instant now) {
  return decide(now, [&] {
    --injections_marking_;
    for (const Injector::Shot& shot : order.shots) {
      strike(shot);
    }
    if (timeline_.training && order.paused == timeline_.lineage.generation) {
      proto::Command command;
      command.mutable_proceed();
      broadcast(std::move(command));
    }
  });
}

void Coordinator::strike(const Injector::Shot& shot) {
  if (shot.fault.kind == FaultKind::coordinator_killed) {
    actions_.emplace_back(Die{});
    return;
  }
  Send send;
  if (!shot.fault.node) {
    send.to = roster_.seated();
  } else if (shot.fault.node->value < spec_.nodes && roster_.at(*shot.fault.node) != nullptr) {
    send.to = {roster_.at(*shot.fault.node)->id};
  }
  proto::Inject& order = *send.command.mutable_inject();
  order.set_kind(static_cast<int>(shot.fault.kind));
  order.set_rank(shot.fault.rank.value_or(Rank()).value);
  order.set_seconds(shot.duration.count());
  actions_.emplace_back(std::move(send));
}

void Coordinator::skip_batches(std::optional<ckpt::CheckpointId> parent, Step bad) {
  last_generation_ = last_generation_ + 1;
  roll_back({history_.plan_skip(last_generation_, timeline_.lineage, parent, bad)}, std::nullopt);
}

// A commit that is under way may prune its target. The store then refuses, and this is called
// again.
void Coordinator::skip_spike(Step step) {
  const auto parent = checkpoint_before_spike(step);
  if (!parent) {
    spikes_ = {};
    actions_.emplace_back(report::Warning{fmt::format(
        "the checkpoints from before the spike at step {} have just been pruned", step)});
    return;
  }
  last_generation_ = last_generation_ + 1;
  roll_back({history_.plan_skip(last_generation_, timeline_.lineage, parent, step), parent},
            std::nullopt);
  reversal_->spike = step;
}

// The generation has ended. Saves that are still under way must not prune what it goes back to.
void Coordinator::roll_back(RecordRollback order, std::optional<AgentId> asker) {
  timeline_.proven = Step(std::numeric_limits<std::int64_t>::max());
  reversal_ = {order, asker};
  actions_.emplace_back(std::move(order));
}

Actions Coordinator::on_recorded(const RollbackResult& result, Instant now) {
  constexpr Seconds kRetryDelay{2};
  return decide(now, [&] {
    if (!result.error.empty() && !result.refused) {
      actions_.emplace_back(report::Warning{"the rollback is not recorded yet: " + result.error});
      reversal_->retry_at = now + kRetryDelay;
      return;
    }
    if (!result.refused) {
      // A successor that has read the store already would never see the record.
      reversal_->recorded = true;
      actions_.emplace_back(doubt_.demand(now));
      return;
    }
    const Reversal reversal = *std::exchange(reversal_, std::nullopt);
    if (reversal.asker) {
      return answer(*reversal.asker, ExitStatus::bad_input, result.error);
    }
    disks_.note_pruned(*reversal.order.target);
    skip_spike(reversal.spike);
  });
}

void Coordinator::end_reversal() {
  const Reversal reversal = *std::exchange(reversal_, std::nullopt);
  const report::RolledBack event = summary_of(reversal.order.rollback);
  actions_.emplace_back(event);
  history_.add(reversal.order.rollback);
  if (reversal.asker) {
    budget_.rewind(event.step);
    remedies_ = {};
    spikes_ = {};
    timeline_.trusted = true;
    recovery_.go_back_before(std::nullopt);
    answer(*reversal.asker, ExitStatus::finished, describe(event));
  }
}

}  // namespace backstay::coordinator
