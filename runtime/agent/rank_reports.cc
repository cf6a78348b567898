// What a node's ranks say, and what the coordinator is told of it.

#include <algorithm>
#include <utility>

#include "base/checksum.h"
#include "base/overloaded.h"
#include "runtime/agent/ranks.h"

namespace backstay::agent {

namespace {

using report::FaultKind;

// Of a rank that is training. `entered` are the phases that it has named in this step.
std::string phase_of(const rank::Pulse& pulse, const std::set<std::string>& entered) {
  for (const std::string& name : entered) {
    if (checksum(bytes_of(name)) == pulse.phase) {
      return name;
    }
  }
  return pulse.activity == rank::Activity::communicating ? "waiting" : "computing";
}

}  // namespace

void Ranks::hear(Seat& seat, rank::Message message, Instant now) {
  proto::Report report;
  std::visit(Overloaded{
                 [&](rank::Park& park) { on_park(seat, std::move(park), now); },
                 [&](const rank::StepDone& done) { on_step(seat, done, now); },
                 [&](const rank::Offer& offer) {
                   proto::Exchange own;
                   own.set_generation(generation_.value);
                   own.add_values(offer.value);
                   if (auto all = tally_.add(seat.rank.value, own)) {
                     *report.mutable_offer() = std::move(*all);
                     report_(std::move(report));
                   }
                 },
                 [&](rank::Enter& enter) { seat.phases.insert(std::move(enter.phase)); },
                 [&](const rank::Rejection& rejection) { on_rejection(rejection); },
                 [&](rank::Stack& stack) {
                   if (seat.sentence) {
                     seat.sentence->set_stack(std::move(stack.text));
                     seat.sentence_due = now;
                   }
                 },
                 [&](const rank::Finish& finish) {
                   seat.training = options_.spec.runs_script();
                   on_finish(finish.step);
                 },
                 [&](rank::Leave&) {
                   seat.process->note_leave();
                   seat.training = false;
                   on_finish(Step(0));
                 },
                 [&](rank::Failure& failure) {
                   if (failure.status == ExitStatus::bad_input) {
                     abort(failure.status, failure.message);
                   }
                   seat.process->note_failure(std::move(failure.message), now);
                 },
                 [](const auto&) {},
             },
             message);
}

void Ranks::on_park(Seat& seat, rank::Park park, Instant now) {
  if (park.layout) {
    try {
      ckpt::validate(*park.layout);
      if (seat.declared.layout && *seat.declared.layout != *park.layout) {
        throw Error("it differs from what its earlier process declared");
      }
    } catch (const Error& error) {
      abort(ExitStatus::failed,
            fmt::format("rank {}'s state can't be saved: {}", seat.rank, error.what()));
      return;
    }
    seat.declared = {std::make_shared<ckpt::Layout>(std::move(*park.layout)),
                     park.role.piece.value_or(seat.rank),
                     park.role.group.value_or(seat.rank.value)};
  }
  seat.parked = true;
  seat.since = now;
}

void Ranks::on_step(Seat& seat, const rank::StepDone& done, Instant now) {
  seat.since = now;
  seat.settled = done.settled;
  seat.compute_seconds = done.compute_seconds;
  seat.phases.clear();
  proto::Progress own;
  for (const auto& [name, seconds] : done.phases) {
    proto::PhaseTime& phase = *own.add_phases();
    phase.set_name(name);
    phase.set_seconds(seconds);
  }
  for (const auto& [name, number] : done.values) {
    proto::Value& value = *own.add_values();
    value.set_name(name);
    value.set_value(number);
  }
  own.set_generation(generation_.value);
  own.set_step(done.step.value);
  own.set_seconds(done.seconds);
  own.set_snapshot_seconds(done.snapshot_seconds);
  own.set_kept(done.kept.value);
  if (done.loss) {
    own.set_loss(*done.loss);
  }
  if (auto all = tally_.add(own)) {
    completed_ = done.step;
    for (const Seat& each : seats_) {
      all->add_compute_seconds(each.compute_seconds);
    }
    proto::Report report;
    *report.mutable_progress() = std::move(*all);
    report_(std::move(report));
    // Not before, so that starting it doesn't slow a recovery.
    if (mode_ == Mode::training) {
      starter_->refill(nodes_, false);
    }
  }
}

void Ranks::on_rejection(const rank::Rejection& rejection) {
  proto::Report report;
  proto::Rejection& out = *report.mutable_rejection();
  out.set_generation(generation_.value);
  out.set_kind(static_cast<int>(
      rejection.corruption == rank::Corruption::nan ? FaultKind::nan : FaultKind::bit_flip));
  out.set_step(rejection.step.value);
  out.set_reason(rejection.reason);
  if (rejection.culprit) {
    out.set_culprit(rejection.culprit->value);
  }
  report_(std::move(report));
}

void Ranks::on_finish(Step step) {
  proto::Finished own;
  own.set_generation(generation_.value);
  own.set_step(step.value);
  if (const auto all = tally_.add(own)) {
    proto::Report report;
    *report.mutable_finished() = *all;
    report_(std::move(report));
  }
}

void Ranks::on_exit(Seat& seat) {
  seat.exited = seat.condemned = true;
  if (std::ranges::all_of(seats_, &Seat::exited)) {
    proto::Report report;
    report.mutable_exited();
    report_(std::move(report));
  }
}

proto::Whereabouts Ranks::whereabouts() const {
  proto::Whereabouts whereabouts;
  for (const Seat& seat : seats_) {
    proto::Whereabouts::Rank& each = *whereabouts.add_ranks();
    each.set_rank(seat.rank.value);
    each.mutable_phases()->Assign(seat.phases.begin(), seat.phases.end());
    each.set_pid(seat.process ? seat.process->pid() : 0);
    if (!seat.process || seat.condemned) {
      each.set_phase("exited");
    } else if (seat.parked || !seat.training) {
      each.set_phase(seat.parked ? "parked" : mode_ == Mode::training ? "done" : "starting");
    } else {
      each.set_phase(phase_of(seat.process->pulse(), seat.phases));
    }
    if (seat.process && mode_ == Mode::training) {
      const rank::Pulse& pulse = seat.process->pulse();
      each.set_waiting(seat.parked || pulse.counted ||
                       pulse.activity == rank::Activity::communicating);
      each.set_collectives(pulse.collectives);
      each.set_seconds_still(seat.process->time_still().count());
    } else {
      // One that is still in its step has a limit of its own.
      each.set_waiting(seat.parked || seat.training);
    }
  }
  return whereabouts;
}

void Ranks::abort(ExitStatus status, const std::string& message) {
  proto::Report report;
  report.mutable_abort()->set_status(static_cast<int>(status));
  report.mutable_abort()->set_message(message);
  report_(std::move(report));
}

}  // namespace backstay::agent
