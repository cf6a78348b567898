// The coordinator's decisions on what counts as a fault, who is to blame, and what to do about it.

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/units.h"
#include "runtime/coordinator/coordinator.h"

namespace backstay::coordinator {

using report::FaultKind;

void Coordinator::on_rank_fault(Node node, const proto::Fault& fault) {
  report::Fault event{static_cast<FaultKind>(fault.kind()), fault.reason(), node,
                      Rank(fault.rank())};
  for (const std::int64_t rank : fault.waiting()) {
    event.waiting.emplace_back(rank);
  }
  event.stack = fault.stack();
  on_fault(std::move(event), Seconds(fault.seconds_unseen()));
}

void Coordinator::on_fault(report::Fault fault, Seconds unseen) {
  const Member* member = fault.node && fault.rank ? roster_.at(*fault.node) : nullptr;
  fault.host = member != nullptr ? member->join.host() : fault.host;
  fault.unseen = unseen;
  actions_.emplace_back(fault);
  faults_ += fault_at_ ? 0 : 1;
  node_losses_ += fault.kind == FaultKind::node_lost ? 1 : 0;
  const bool same_cause = fault_at_ && fault.rank && blamed_host_ == fault.host;
  fault_at_ = fault_at_.value_or(timeline_.now - unseen);
  const std::string culprit = report::culprit_of(fault);
  const bool ends_a_run = timeline_.training || recovery_.launched();
  if (!budget_.spend(culprit, culprit + " " + fault.reason, ends_a_run)) {
    throw Error("giving up after {} without progress (--max-restarts). The first fault: {}",
                format_count(spec_.max_restarts, "restart"), budget_.first_fault());
  }
  warn_if_nothing_is_saved();
  // One cause that fells all of a host's ranks counts once. A broken link has two ends.
  if (!fault.host.empty() && !same_cause && fault.kind != FaultKind::link_lost) {
    blamed_host_ = fault.host;
    const std::vector<Node> vacated = roster_.strike(fault.host, timeline_.now);
    if (!vacated.empty()) {
      actions_.emplace_back(report::Excluded{fault.host});
    }
    std::ranges::for_each(vacated, [this](Node node) { vacate(node); });
  }
  end_generation();
  fill_seats();
}

void Coordinator::on_rejection(const proto::Rejection& rejection) {
  report::Fault fault{static_cast<FaultKind>(rejection.kind()), rejection.reason()};
  if (rejection.has_culprit()) {
    fault.rank = Rank(rejection.culprit());
    fault.node = spec_.node_of(*fault.rank);
  }
  const Step bad(rejection.step());
  const Step start = timeline_.start ? timeline_.start->step : Step(0);
  const auto remedy =
      remedies_.next(bad, start, spec_.skip_nan_batches && fault.kind == FaultKind::nan);
  timeline_.trusted = false;
  on_fault(fault, {});
  if (remedy == Remedies::Remedy::skip_batch) {
    skip_batches(bad > Step(1) ? std::optional(timeline_.checkpoint_at(bad + -1)) : std::nullopt,
                 bad);
  } else if (remedy == Remedies::Remedy::older_checkpoint) {
    recovery_.go_back_before(remedies_.suspect());
  } else if (remedy == Remedies::Remedy::give_up) {
    throw Error(
        "{} {}, on a second try and from an older checkpoint too. Try `backstay rollback` with "
        "--lr "
        "or --skip-steps",
        report::culprit_of(fault), fault.reason);
  }
}

void Coordinator::watch_progress() {
  const bool awaits_ranks = timeline_.training ? !disks_.halted() && injections_marking_ == 0
                                               : !recovery_.all_are_ready();
  if (!awaits_ranks || resting_ || roster_.vacancies() > 0 || spec_.program == Program::guest) {
    watchdog_.excuse(timeline_.now);
  } else if (const auto inquiry = watchdog_.inquiry(timeline_.now)) {
    proto::Command command;
    *command.mutable_inquire() = *inquiry;
    broadcast(std::move(command));
  }
}

void Coordinator::on_whereabouts(const proto::Whereabouts& answer) {
  const auto verdict = watchdog_.on_whereabouts(answer, timeline_.now);
  if (!verdict) {
    return;
  }
  if (verdict->stuck.empty() && timeline_.training) {
    return on_fault({FaultKind::link_lost, verdict->reason + ", and every rank waits for another"},
                    verdict->stalled);
  }
  proto::Fault fault;
  fault.set_kind(static_cast<int>(FaultKind::rank_stuck));
  fault.set_reason(verdict->reason);
  fault.set_seconds_unseen(verdict->stalled.count());
  for (const Rank rank : verdict->waiting) {
    fault.add_waiting(rank.value);
  }
  for (const Rank rank : verdict->stuck) {
    condemn(rank, fault);
    fault.clear_waiting();
  }
}

void Coordinator::watch_stragglers() {
  for (const auto& [rank, ratio] : stragglers_.on_step(timeline_.now, spec_.workload)) {
    const std::string reason = fmt::format("computes {}% more slowly than the median rank",
                                           std::lround(100 * (ratio - 1)));
    if (spec_.replace_stragglers) {
      proto::Fault fault;
      fault.set_kind(static_cast<int>(FaultKind::rank_slow));
      fault.set_reason(reason);
      condemn(rank, fault);
    } else {
      const Node node = spec_.node_of(rank);
      actions_.emplace_back(
          report::Fault{FaultKind::rank_slow, reason, node, rank, roster_.at(node)->join.host()});
    }
  }
}

void Coordinator::watch_loss(double loss) {
  const Step step = timeline_.newest;
  const auto usual =
      spec_.spike_factor > 0 ? spikes_.note(step, loss, spec_.spike_factor) : std::nullopt;
  if (!usual || stopping_ || disks_.halted() || relayout_since_) {
    return;
  }
  const std::string reason =
      fmt::format("had a loss of {:.4g} at step {}, where {:.4g} was usual", loss, step, *usual);
  if (checkpoint_before_spike(step)) {
    on_fault({FaultKind::loss_spike, reason}, {});
    skip_spike(step);
  } else {
    spikes_ = {};
    actions_.emplace_back(
        report::Warning{"the job " + reason + ", but has no persistent checkpoint to go back to"});
  }
}

// The cause may be the step's own batch, or the update before it.
std::optional<ckpt::CheckpointId> Coordinator::checkpoint_before_spike(Step step) const {
  return disks_.newest_stored(step + -2);
}

void Coordinator::condemn(Rank rank, proto::Fault fault) {
  fault.set_rank(rank.value);
  Send send{{roster_.at(spec_.node_of(rank))->id}};
  *send.command.mutable_condemn() = std::move(fault);
  actions_.emplace_back(std::move(send));
}

}  // namespace backstay::coordinator
