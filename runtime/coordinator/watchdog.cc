#include "runtime/coordinator/watchdog.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/units.h"

namespace backstay::coordinator {
namespace {

// Wide enough for an evaluation or a save that a program doesn't mark as a phase.
constexpr double kTimesTypical = 25;
constexpr double kTimesLongest = 4;
constexpr double kBackOff = 4;
constexpr Seconds kInquiryPeriod{1};

}  // namespace

void Watchdog::Durations::add(double seconds) {
  typical = typical == 0 ? seconds : 0.9 * typical + 0.1 * seconds;
  longest = std::max(longest, seconds);
}

void Watchdog::begin(Stage stage, Step newest, Instant now) {
  stage_ = stage;
  newest_ = newest;
  excuse(now);
}

void Watchdog::excuse(Instant now) {
  since_ = now;
  asked_at_.reset();
}

// Only a node's first processes were sure to be cold, so these are what agents remember.
void Watchdog::learn(const proto::Ready& ready) {
  start_up_.typical = start_up_.longest = std::max(start_up_.longest, ready.start_up_seconds());
  first_step_.typical = first_step_.longest =
      std::max(first_step_.longest, ready.first_step_seconds());
}

void Watchdog::on_step(const proto::Progress& step, Instant now) {
  std::map<std::string, double> phases;
  for (const proto::PhaseTime& phase : step.phases()) {
    phases[phase.name()] = std::max(phases[phase.name()], phase.seconds());
  }
  double rest = step.seconds();
  for (const auto& [name, seconds] : phases) {
    phases_[name].add(seconds);
    rest -= seconds;
  }
  if (stage_ == Stage::step) {
    step_.add(std::max(rest, 1e-6));
  } else {
    first_step_.typical = first_step_.longest = std::max({first_step_.longest, rest, 1e-6});
  }
  begin(Stage::step, Step(step.step()), now);
}

Seconds Watchdog::limit_of(const Durations& durations) const {
  const Seconds learned(
      std::max(kTimesTypical * durations.typical, kTimesLongest * durations.longest));
  return std::max(spec_.timeout_floor, durations.longest == 0 ? kUnknownLimit : learned);
}

Seconds Watchdog::stage_limit() const {
  if (stage_ == Stage::step && spec_.step_timeout) {
    return *spec_.step_timeout;
  }
  Seconds limit = limit_of(stage_ == Stage::start_up ? start_up_ : first_step_);
  if (stage_ != Stage::start_up && step_.longest > 0) {
    limit = stage_ == Stage::step ? limit_of(step_) : std::max(limit, limit_of(step_));
  }
  return stage_ == Stage::first_step ? std::max(limit, spec_.step_timeout.value_or(limit)) : limit;
}

std::optional<proto::Inquire> Watchdog::inquiry(Instant now) {
  // A script that has never joined may be training all the same.
  if (spec_.runs_script() && stage_ == Stage::start_up && start_up_.longest == 0) {
    return std::nullopt;
  }
  const bool awaits_answers = asked_at_ && answers_ < spec_.nodes;
  if (now - since_ < stage_limit() || awaits_answers ||
      (asked_at_ && now - *asked_at_ < kInquiryPeriod)) {
    return std::nullopt;
  }
  asked_at_ = now;
  answers_ = 0;
  ranks_.clear();
  proto::Inquire inquire;
  inquire.set_round(++round_);
  return inquire;
}

std::optional<Watchdog::Verdict> Watchdog::on_whereabouts(const proto::Whereabouts& answer,
                                                          Instant now) {
  if (!asked_at_ || answer.round() != round_) {
    return std::nullopt;
  }
  ranks_.insert(ranks_.end(), answer.ranks().begin(), answer.ranks().end());
  if (++answers_ < spec_.nodes) {
    return std::nullopt;
  }
  std::set<std::string> entered;
  for (const proto::Whereabouts::Rank& rank : ranks_) {
    entered.insert(rank.phases().begin(), rank.phases().end());
  }
  Seconds allowed = stage_limit();
  for (const std::string& phase : entered) {
    allowed += limit_of(phases_[phase]);
  }
  const std::pair place(stage_ == Stage::start_up, newest_);
  const int before = place == place_ ? timeouts_ : 0;
  const bool is_learned = stage_ == Stage::start_up || !spec_.step_timeout;
  const Seconds stalled = *asked_at_ - since_;
  if (stalled < allowed * std::pow(kBackOff, is_learned ? std::max(0, before - 1) : 0)) {
    return std::nullopt;
  }
  Verdict verdict = blame();
  if (spec_.runs_script() && stage_ != Stage::start_up && may_be_at_other_work(verdict, allowed)) {
    return std::nullopt;
  }
  place_ = place;
  timeouts_ = before + 1;

  verdict.stalled = now - since_;
  verdict.reason =
      stage_ == Stage::start_up
          ? fmt::format("didn't start within {}", format_duration(stalled))
          : fmt::format("didn't complete step {} within {}", newest_ + 1, format_duration(stalled));
  if (!entered.empty()) {
    verdict.reason += fmt::format(", with phase {}", fmt::join(entered, ", "));
  }
  excuse(now);
  return verdict;
}

// A script evaluates and saves without saying so. Its time runs from the last collective that any
// rank began, and is long if no rank has fallen behind the others.
bool Watchdog::may_be_at_other_work(const Verdict& verdict, Seconds allowed) const {
  using Report = proto::Whereabouts::Rank;
  const Seconds still(std::ranges::min(ranks_, {}, &Report::seconds_still).seconds_still());
  const bool is_patient = verdict.stuck.empty() && !spec_.step_timeout;
  return still < (is_patient ? std::max(allowed, kUnknownLimit) : allowed);
}

// Ranks that wait are innocent. If all do, those that have begun the fewest collectives are not.
Watchdog::Verdict Watchdog::blame() const {
  using Report = proto::Whereabouts::Rank;
  const bool all_wait = std::ranges::all_of(ranks_, &Report::waiting);
  const auto [fewest, most] = std::ranges::minmax(ranks_, {}, &Report::collectives);
  Verdict verdict;
  for (const Report& rank : ranks_) {
    const bool lags =
        rank.collectives() == fewest.collectives() && rank.collectives() < most.collectives();
    ((all_wait ? lags : !rank.waiting()) ? verdict.stuck : verdict.waiting)
        .emplace_back(rank.rank());
  }
  std::ranges::sort(verdict.stuck);
  std::ranges::sort(verdict.waiting);
  return verdict;
}

}  // namespace backstay::coordinator
