#include "runtime/agent/ranks.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "base/overloaded.h"
#include "base/units.h"

namespace backstay::agent {
namespace {

using report::FaultKind;

// A broken connection is nearly always the echo of another fault, which gets this long to show.
constexpr Seconds kEchoLimit{2};
constexpr Seconds kParkingLimit{30};
constexpr Seconds kStackLimit{1};

proto::Fault fault_of(const Verdict& verdict) {
  proto::Fault fault;
  fault.set_kind(static_cast<int>(verdict.kind));
  fault.set_reason(verdict.reason);
  fault.set_seconds_unseen(verdict.unseen.count());
  return fault;
}

}  // namespace

Ranks::Ranks(const AgentOptions& options, Reporter report)
    : options_(options),
      report_(std::move(report)),
      nodes_(options.spec.nodes),
      tally_(options.spec.ranks_per_node) {
  refill_standbys(options.spec.ranks_per_node);
}

std::vector<int> Ranks::sockets() const {
  std::vector<int> numbers;
  for (const Seat& seat : seats_) {
    if (seat.process && !seat.process->channel().closed()) {
      numbers.push_back(seat.process->channel().socket().get());
    }
  }
  return numbers;
}

void Ranks::service(Instant now) {
  for (Seat& seat : seats_) {
    if (!seat.process) {
      continue;
    }
    // Known first, so that a dead rank's last words are all read before it is judged.
    const bool ended = seat.process->process().ended().has_value();
    while (auto delivery = seat.process->channel().receive()) {
      hear(seat, std::move(delivery->message), now);
    }
    if (const int number = seat.process->stop_signal(); number != 0 && !stop_request_) {
      stop_request_ = fmt::format("{} to rank {}", signal_name(number), seat.rank);
    }
    if (!seat.condemned) {
      judge(seat, ended, now);
    }
    // Only a process that is gone is sure to write no more to the slots.
    if (ended) {
      seat.process.reset();
    }
    if (ended && seat.awaited) {
      start(seat, now);
    }
  }
}

void Ranks::judge(Seat& seat, bool ended, Instant now) {
  if (seat.sentence) {
    if (ended || now >= seat.sentence_due) {
      condemn(seat, *seat.sentence);
    }
  } else if (const auto verdict =
                 ended ? seat.process->post_mortem() : seat.process->examine(now)) {
    condemn(seat, fault_of(*verdict));
  } else if (const auto delay = judge_progress(seat, now)) {
    sentence(seat, fault_of(*delay), now);
  }
}

void Ranks::prepare(Post post, Instant now) {
  const Rank first = options_.spec.first_rank_of(post.node);
  if (std::exchange(nodes_, post.nodes) != post.nodes) {
    standbys_.clear();
  }
  if (seats_.empty() || seats_.front().rank != first) {
    seats_.clear();
    for (int index = 0; index < options_.spec.ranks_per_node; ++index) {
      seats_.push_back({first + index});
    }
  }
  if (mode_ != Mode::preparing) {
    halt();
  }
  for (Seat& seat : seats_) {
    seat.since = mode_ == Mode::preparing ? seat.since : now;
    seat.awaited = seat.condemned;
    if (!seat.process) {
      start(seat, now);
    }
  }
  mode_ = Mode::preparing;
}

bool Ranks::all_parked() const {
  return std::ranges::all_of(
      seats_, [](const Seat& seat) { return seat.parked && !seat.condemned && !seat.sentence; });
}

std::vector<Declaration> Ranks::declarations() const {
  std::vector<Declaration> declarations;
  declarations.reserve(seats_.size());
  for (const Seat& seat : seats_) {
    declarations.push_back(seat.declared);
  }
  return declarations;
}

void Ranks::resume(const proto::Resume& resume, std::optional<ckpt::CheckpointId> start,
                   const SlotSets& slots, Instant now) {
  mode_ = Mode::training;
  generation_ = Generation(resume.lineage().generation());
  tally_ = coordinator::GenerationTally(options_.spec.ranks_per_node);
  completed_ = start ? start->step : Step(0);
  rank::Resume message{generation_, completed_, std::nullopt, resume.stride()};
  if (resume.has_review()) {
    message.review = Step(resume.review());
  }
  for (const std::int64_t pause : resume.pauses()) {
    message.pauses.emplace_back(pause);
  }
  for (const proto::Amendment& each : resume.amendments()) {
    message.amendments.push_back({Step(each.after()), each.skipped(),
                                  each.has_lr() ? std::optional(each.lr()) : std::nullopt});
  }
  for (std::size_t index = 0; index < seats_.size(); ++index) {
    Seat& seat = seats_[index];
    if (seat.process) {
      message.slot = start ? slots[index]->table().find(*start) : std::nullopt;
      seat.process->channel().send(message, slots[index]->descriptors());
      seat.parked = false;
      seat.training = true;
      seat.settled = completed_;
      seat.phases.clear();
      seat.since = now;
    }
  }
}

void Ranks::pass_on(const proto::Command& command, Instant now) {
  if (command.has_exchanged()) {
    const auto& values = command.exchanged().values();
    broadcast(rank::Exchanged{{values.begin(), values.end()}});
  } else if (command.has_pace()) {
    broadcast(rank::Pace{command.pace().stride(), Step(command.pace().next_review())});
  } else if (command.has_proceed()) {
    broadcast(rank::Proceed{});
  } else if (Seat* seat = find(Rank(command.condemn().rank()));
             seat != nullptr && !seat->sentence) {
    sentence(*seat, command.condemn(), now);
  }
}

void Ranks::halt() {
  broadcast(rank::Interrupt{});
  mode_ = Mode::idle;
}

void Ranks::stand_by() {
  seats_.clear();
  mode_ = Mode::idle;
  refill_standbys(options_.spec.ranks_per_node);
}

void Ranks::broadcast(const rank::Message& message) {
  for (Seat& seat : seats_) {
    if (seat.process) {
      seat.process->channel().send(message);
    }
  }
}

Ranks::Seat* Ranks::find(Rank rank) {
  const auto seat = std::ranges::find(seats_, rank, &Seat::rank);
  return seat != seats_.end() && seat->process && !seat->condemned ? &*seat : nullptr;
}

void Ranks::signal(Rank rank, int number) {
  if (Seat* seat = find(rank)) {
    seat->process->process().signal(number);
  }
}

void Ranks::signal_all(int number) {
  for (const Seat& seat : seats_) {
    signal(seat.rank, number);
  }
}

void Ranks::afflict(Rank rank, rank::Affliction affliction) {
  if (Seat* seat = find(rank)) {
    seat->process->channel().send(rank::Afflict{affliction});
  }
}

proto::Whereabouts Ranks::whereabouts() const {
  proto::Whereabouts whereabouts;
  for (const Seat& seat : seats_) {
    proto::Whereabouts::Rank& each = *whereabouts.add_ranks();
    each.set_rank(seat.rank.value);
    each.mutable_phases()->Assign(seat.phases.begin(), seat.phases.end());
    if (seat.process && mode_ == Mode::training) {
      const rank::Pulse& pulse = seat.process->pulse();
      each.set_waiting(seat.parked || pulse.activity == rank::Activity::communicating);
      each.set_collectives(pulse.collectives);
    } else {
      // One that is still in its step has a limit of its own.
      each.set_waiting(seat.parked || seat.training);
    }
  }
  return whereabouts;
}

std::optional<Step> Ranks::settled() const {
  if (mode_ != Mode::training) {
    return std::nullopt;
  }
  return std::ranges::min_element(seats_, {}, &Seat::settled)->settled;
}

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
                   seat.training = false;
                   report.mutable_finished()->set_generation(generation_.value);
                   report.mutable_finished()->set_step(finish.step.value);
                   if (tally_.add(report.finished())) {
                     report_(std::move(report));
                   }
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
      refill_standbys(1);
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

std::optional<Verdict> Ranks::judge_progress(const Seat& seat, Instant now) const {
  const Seconds idle = now - seat.since;
  if (!seat.training) {
    return std::nullopt;
  }
  if (mode_ == Mode::preparing && !seat.parked && idle >= kParkingLimit) {
    return Verdict{FaultKind::rank_stuck,
                   "didn't leave its step within " + format_duration(idle) + " of a fault", idle};
  }
  if (mode_ == Mode::training && seat.parked && idle >= kEchoLimit) {
    return Verdict{FaultKind::link_lost, "lost its connection to another rank", idle};
  }
  return std::nullopt;
}

void Ranks::sentence(Seat& seat, proto::Fault fault, Instant now) {
  seat.sentence = std::move(fault);
  seat.sentence_due = now + kStackLimit;
  seat.process->channel().send(rank::ShowStack{});
}

void Ranks::condemn(Seat& seat, proto::Fault fault) {
  seat.condemned = true;
  seat.process->process().signal(SIGKILL);
  fault.set_rank(seat.rank.value);
  proto::Report report;
  *report.mutable_fault() = std::move(fault);
  report_(std::move(report));
}

void Ranks::start(Seat& seat, Instant now) {
  std::erase_if(standbys_, [](const auto& standby) {
    return standby->process().ended() || standby->process().stopped();
  });
  refill_standbys(1);
  seat = {seat.rank, std::move(standbys_.front()), std::move(seat.declared)};
  standbys_.erase(standbys_.begin());
  const coordinator::JobSpec& spec = options_.spec;
  const auto local_rank = static_cast<int>(seat.rank.value % spec.ranks_per_node);
  seat.process->assign({seat.rank, nodes_ * spec.ranks_per_node, local_rank, options_.address},
                       now);
  proto::Report report;
  report.mutable_rank_started()->set_rank(seat.rank.value);
  report.mutable_rank_started()->set_pid(seat.process->process().pid());
  report_(std::move(report));
}

void Ranks::refill_standbys(std::size_t count) {
  while (standbys_.size() < count) {
    standbys_.push_back(std::make_unique<RankProcess>(options_, nodes_));
  }
}

void Ranks::abort(ExitStatus status, const std::string& message) {
  proto::Report report;
  report.mutable_abort()->set_status(static_cast<int>(status));
  report.mutable_abort()->set_message(message);
  report_(std::move(report));
}

}  // namespace backstay::agent
