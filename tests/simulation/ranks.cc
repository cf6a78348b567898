#include "tests/simulation/ranks.h"

#include <algorithm>

#include "tests/simulation/tiers.h"

namespace backstay::simulation {
namespace {

using report::FaultKind;

constexpr Seconds kStoppedLimit{1};
constexpr Seconds kEchoLimit{2};
constexpr Seconds kParkingLimit{30};

proto::Fault fault_of(FaultKind kind) {
  proto::Fault fault;
  fault.set_kind(static_cast<int>(kind));
  fault.set_reason(std::string(name_of(kind)));
  return fault;
}

}  // namespace

Ranks::Ranks(World& world, Host& host, const Tiers& tiers, agent::Reporter report, Turn turn)
    : world_(world),
      host_(host),
      tiers_(tiers),
      report_(std::move(report)),
      turn_(std::move(turn)),
      count_(world.scenario.spec.ranks_per_node),
      tally_(count_) {}

void Ranks::service(Instant now) {
  for (Seat& seat : seats_) {
    if (seat.process == nullptr) {
      continue;
    }
    if (auto fault = seat.condemned ? std::nullopt : judge(seat, now)) {
      seat.condemned = true;
      seat.process->kill();
      seat.ends_at = seat.ends_at.value_or(now + world_.loop.random.seconds(0, 0.1));
      fault->set_rank(seat.rank.value);
      proto::Report report;
      *report.mutable_fault() = std::move(*fault);
      report_(std::move(report));
    }
    if (seat.ends_at && now >= *seat.ends_at) {
      seat.process = nullptr;
      if (seat.awaited) {
        start(seat);
      }
    }
  }
}

std::optional<proto::Fault> Ranks::judge(const Seat& seat, Instant now) const {
  const Seconds idle = now - seat.since;
  if (seat.sentence) {
    return seat.sentence;
  }
  if (seat.ends_at) {
    return fault_of(FaultKind::rank_killed);
  }
  if (seat.stopped_at && now - *seat.stopped_at >= kStoppedLimit) {
    return fault_of(FaultKind::rank_hung);
  }
  if (seat.training && mode_ == Mode::preparing && !seat.parked && idle >= kParkingLimit) {
    return fault_of(FaultKind::rank_stuck);
  }
  if (seat.training && mode_ == Mode::training && seat.parked && idle >= kEchoLimit) {
    return fault_of(FaultKind::link_lost);
  }
  return std::nullopt;
}

void Ranks::afflict(std::int64_t rank, Ailment ailment, Instant now) {
  Seat* const seat = seats_.empty() ? nullptr : &seats_[rank % count_];
  if (seat == nullptr || seat->process == nullptr || seat->condemned) {
    return;
  }
  if (ailment == Ailment::killed) {
    seat->process->kill();
    seat->ends_at = now;
  } else if (ailment == Ailment::stopped) {
    seat->process->halt();
    seat->stopped_at = now;
  } else {
    seat->process->get_stuck();
  }
}

bool Ranks::any_stuck() const {
  return std::ranges::any_of(processes_, &RankProcess::is_stuck);
}

void Ranks::vanish() {
  std::ranges::for_each(processes_, &RankProcess::halt);
  seats_.clear();
}

void Ranks::prepare(agent::Post post, Instant now) {
  nodes_ = post.nodes;
  const Rank first = world_.scenario.spec.first_rank_of(post.node);
  if (seats_.empty() || seats_.front().rank != first) {
    stand_by();
    for (int index = 0; index < count_; ++index) {
      seats_.push_back({first + index});
    }
  }
  if (mode_ != Mode::preparing) {
    halt();
  }
  for (Seat& seat : seats_) {
    seat.since = mode_ == Mode::preparing ? seat.since : now;
    seat.awaited = seat.condemned;
    if (seat.process == nullptr) {
      start(seat);
    }
  }
  mode_ = Mode::preparing;
}

void Ranks::start(Seat& seat) {
  Listener& listener = *this;
  seat = {seat.rank, &processes_.emplace_back(world_, host_, listener, seat.rank, nodes_ * count_)};
  proto::Report report;
  report.mutable_rank_started()->set_rank(seat.rank.value);
  report_(std::move(report));
}

bool Ranks::all_parked() const {
  return std::ranges::all_of(
      seats_, [](const Seat& seat) { return seat.parked && !seat.condemned && !seat.sentence; });
}

std::vector<agent::Declaration> Ranks::declarations() const {
  static const auto layout = std::make_shared<const ckpt::Layout>();
  std::vector<agent::Declaration> declarations;
  declarations.reserve(seats_.size());
  for (const Seat& seat : seats_) {
    declarations.push_back({layout, world_.scenario.piece_of(seat.rank), seat.rank.value});
  }
  return declarations;
}

void Ranks::resume(const proto::Resume& resume, std::optional<ckpt::CheckpointId> start,
                   const agent::SlotSets& /*slots*/, Instant now) {
  mode_ = Mode::training;
  generation_ = Generation(resume.lineage().generation());
  tally_ = coordinator::GenerationTally(count_);
  completed_ = start ? start->step : Step(0);
  for (std::size_t index = 0; index < seats_.size(); ++index) {
    Seat& seat = seats_[index];
    if (seat.process != nullptr) {
      seat.process->resume(resume, start, tiers_.own().at(index));
      seat.parked = false;
      seat.training = true;
      seat.settled = completed_;
      seat.since = now;
    }
  }
}

void Ranks::pass_on(const proto::Command& command, Instant /*now*/) {
  for (Seat& seat : seats_) {
    if (seat.process != nullptr && !command.has_condemn()) {
      seat.process->tell(command);
    } else if (seat.process != nullptr && !seat.condemned &&
               seat.rank == Rank(command.condemn().rank())) {
      seat.sentence = command.condemn();
    }
  }
}

void Ranks::halt() {
  for (const Seat& seat : seats_) {
    if (seat.process != nullptr) {
      seat.process->interrupt();
    }
  }
  mode_ = Mode::idle;
}

void Ranks::stand_by() {
  for (const Seat& seat : std::exchange(seats_, {})) {
    if (seat.process != nullptr) {
      seat.process->kill();
    }
  }
  mode_ = Mode::idle;
}

proto::Whereabouts Ranks::whereabouts() const {
  proto::Whereabouts whereabouts;
  for (const Seat& seat : seats_) {
    proto::Whereabouts::Rank& each = *whereabouts.add_ranks();
    each.set_rank(seat.rank.value);
    if (seat.process != nullptr && mode_ == Mode::training) {
      each.set_waiting(seat.parked || seat.process->communicating());
      each.set_collectives(seat.process->collectives());
    } else {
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

void Ranks::on_park(Rank rank) {
  turn_([&](Instant now) {
    seat_of(rank).parked = true;
    seat_of(rank).since = now;
  });
}

void Ranks::on_offer(Rank rank) {
  proto::Exchange own;
  own.set_generation(generation_.value);
  if (auto all = tally_.add(rank.value, own)) {
    proto::Report report;
    *report.mutable_offer() = std::move(*all);
    report_(std::move(report));
  }
}

void Ranks::on_step(Rank rank, const proto::Progress& step) {
  turn_([&](Instant now) {
    seat_of(rank).since = now;
    seat_of(rank).settled = Step(step.step());
    if (auto all = tally_.add(step)) {
      completed_ = Step(step.step());
      all->set_generation(generation_.value);
      proto::Report report;
      *report.mutable_progress() = std::move(*all);
      report_(std::move(report));
    }
  });
}

void Ranks::on_rejection(Step step) {
  proto::Report report;
  proto::Rejection& rejection = *report.mutable_rejection();
  rejection.set_generation(generation_.value);
  rejection.set_kind(static_cast<int>(FaultKind::nan));
  rejection.set_step(step.value);
  rejection.set_reason("gave NaN");
  report_(std::move(report));
}

void Ranks::on_finish(Rank rank, Step step) {
  seat_of(rank).training = false;
  proto::Report report;
  report.mutable_finished()->set_generation(generation_.value);
  report.mutable_finished()->set_step(step.value);
  if (tally_.add(report.finished())) {
    report_(std::move(report));
  }
}

}  // namespace backstay::simulation
