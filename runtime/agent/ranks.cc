#include "runtime/agent/ranks.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "base/units.h"

namespace backstay::agent {
namespace {

using report::FaultKind;

// A broken connection is nearly always the echo of another fault, which gets this long to show.
constexpr Seconds kEchoLimit{2};
// Likewise a script's exception, whose cause may be a peer that is still dying.
constexpr Seconds kTimeForACauseToShow{0.05};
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
      starter_(create_starter(options)),
      nodes_(options.spec.nodes),
      tally_(options.spec.ranks_per_node) {
  starter_->refill(nodes_, true);
}

std::vector<int> Ranks::sockets() const {
  std::vector<int> numbers = starter_->sockets();
  for (const Seat& seat : seats_) {
    if (seat.process) {
      seat.process->list_sockets(numbers);
    }
  }
  return numbers;
}

bool Ranks::is_pressed() const {
  return std::ranges::any_of(seats_, [](const Seat& seat) {
    return seat.process && !seat.condemned && seat.process->failing_for({});
  });
}

void Ranks::service(Instant now) {
  for (Seat& seat : seats_) {
    if (!seat.process) {
      continue;
    }
    // Known first, so that a dead rank's last words are all read before it is judged.
    const bool ended = seat.process->has_ended();
    const bool dead = ended || seat.process->is_dying();
    while (auto delivery = seat.process->channel().receive()) {
      hear(seat, std::move(delivery->message), now);
    }
    if (const int number = seat.process->stop_signal(); number != 0 && !stop_request_) {
      stop_request_ = fmt::format("{} to rank {}", signal_name(number), seat.rank);
    }
    seat.process->hear_last_words(now);
    if (!seat.condemned) {
      judge(seat, dead, now);
    } else if (seat.is_exiting && seat.process->examine(now)) {
      seat.process->signal(SIGKILL);
    }
    // Only a process that is gone is sure to write no more to the slots.
    if (ended) {
      seat.process.reset();
    }
    if (ended && seat.awaited) {
      start(seat, now);
    }
  }
  starter_->service();
}

void Ranks::judge(Seat& seat, bool dead, Instant now) {
  const bool is_failing =
      options_.spec.runs_script() && seat.process->failing_for(now) >= kTimeForACauseToShow;
  if (options_.spec.runs_script() && seat.process->has_ended_well()) {
    on_exit(seat);
  } else if (seat.sentence) {
    if (dead || now >= seat.sentence_due) {
      condemn(seat, *seat.sentence);
    }
  } else if (dead || is_failing) {
    // A script's peers would fail in turn, and might be gone first. So its exit isn't awaited.
    seat.is_exiting = !dead;
    condemn(seat, fault_of(seat.process->post_mortem()));
  } else if (const auto verdict = seat.process->examine(now)) {
    condemn(seat, fault_of(*verdict));
  } else if (const auto delay = judge_progress(seat, now)) {
    sentence(seat, fault_of(*delay), now);
  }
}

void Ranks::prepare(Post post, Instant now) {
  const Rank first = options_.spec.first_rank_of(post.node);
  nodes_ = post.nodes;
  if (seats_.empty() || seats_.front().rank != first) {
    seats_.clear();
    for (int index = 0; index < options_.spec.ranks_per_node; ++index) {
      seats_.push_back({first + index});
    }
  }
  if (options_.spec.runs_script()) {
    return clear();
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

void Ranks::clear() {
  if (options_.spec.program == coordinator::Program::guest) {
    halt();
  } else {
    signal_all(SIGKILL);
    std::ranges::for_each(seats_, [](Seat& seat) { seat.condemned = true; });
  }
  starter_->close_rendezvous();
  starter_->refill(nodes_, true);
  mode_ = Mode::clearing;
}

void Ranks::launch(const proto::Launch& order, Instant now) {
  mode_ = Mode::preparing;
  for (Seat& seat : seats_) {
    if (!seat.process) {
      start(seat, now, order);
    }
  }
}

bool Ranks::all_parked() const {
  if (mode_ == Mode::clearing) {
    // Until they are gone, they hold their GPUs' memory, their ports and their files.
    const auto is_gone = [](const Seat& seat) { return !seat.process; };
    return options_.spec.program == coordinator::Program::guest ||
           (std::ranges::all_of(seats_, is_gone) && starter_->is_ready());
  }
  return std::ranges::all_of(
      seats_, [](const Seat& seat) { return seat.parked && !seat.condemned && !seat.sentence; });
}

std::vector<Declaration> Ranks::declarations() const {
  std::vector<Declaration> declarations;
  for (const Seat& seat : seats_) {
    if (mode_ != Mode::clearing) {
      declarations.push_back(seat.declared);
    }
  }
  return declarations;
}

proto::Rendezvous Ranks::rendezvous() {
  return mode_ == Mode::clearing && seats_.front().rank == Rank(0) ? starter_->open_rendezvous()
                                                                   : proto::Rendezvous();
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
  if (command.has_launch()) {
    launch(command.launch(), now);
  } else if (command.has_exchanged()) {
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
  starter_->close_rendezvous();
  starter_->refill(nodes_, true);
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
    seat->process->signal(number);
  }
}

void Ranks::signal_all(int number) {
  for (const Seat& seat : seats_) {
    signal(seat.rank, number);
  }
}

void Ranks::ask_to_exit(int number) {
  for (Seat& seat : seats_) {
    if (find(seat.rank) != nullptr) {
      seat.condemned = seat.process->has_joined();
      seat.process->signal(seat.condemned ? SIGKILL : number);
    }
  }
}

bool Ranks::any_is_exiting(Instant now) {
  return std::ranges::any_of(seats_, [&](Seat& seat) {
    return seat.process && (!seat.condemned || seat.is_exiting) && !seat.process->has_ended() &&
           !seat.process->examine(now);
  });
}

void Ranks::afflict(Rank rank, rank::Affliction affliction) {
  if (Seat* seat = find(rank)) {
    seat->process->channel().send(rank::Afflict{affliction});
  }
}

std::optional<Step> Ranks::settled() const {
  if (mode_ != Mode::training) {
    return std::nullopt;
  }
  return std::ranges::min_element(seats_, {}, &Seat::settled)->settled;
}

std::optional<Verdict> Ranks::judge_progress(const Seat& seat, Instant now) const {
  const Seconds idle = now - seat.since;
  if (!seat.training || options_.spec.program == coordinator::Program::guest) {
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
  if (!seat.is_exiting) {
    seat.process->signal(SIGKILL);
  }
  fault.set_rank(seat.rank.value);
  proto::Report report;
  *report.mutable_fault() = std::move(fault);
  report_(std::move(report));
}

void Ranks::start(Seat& seat, Instant now, const proto::Launch& launch) {
  const int per_node = options_.spec.ranks_per_node;
  const rank::Placement placement{seat.rank, nodes_ * per_node,
                                  static_cast<int>(seat.rank.value % per_node), options_.address};
  seat = {seat.rank, starter_->start(placement, launch), std::move(seat.declared)};
  if (!seat.process) {
    return abort(ExitStatus::failed, fmt::format("rank {} is gone", seat.rank));
  }
  seat.process->assign(placement, now);
  proto::Report report;
  report.mutable_rank_started()->set_rank(seat.rank.value);
  report.mutable_rank_started()->set_pid(seat.process->pid());
  report_(std::move(report));
}

}  // namespace backstay::agent
