#include "runtime/rank/client.h"

#include <algorithm>
#include <csignal>
#include <list>
#include <thread>
#include <utility>

#include "base/checksum.h"
#include "base/clock.h"
#include "runtime/rank/heartbeat.h"
#include "runtime/rank/own_time.h"
#include "runtime/rank/snapshots.h"

namespace backstay::rank {

class Client::Session {
 public:
  explicit Session(Fd socket) : heartbeat(std::move(socket)) {}

  void check_interrupt() const {
    if (heartbeat.interrupted()) {
      throw Interrupted("the job is recovering from a fault");
    }
  }

  void switch_to(Activity activity) {
    Pulse& pulse = heartbeat.pulse();
    if (pulse.activity.load(std::memory_order_relaxed) != activity) {
      end_stint();
      pulse.activity = activity;
      pulse.collectives += activity == Activity::communicating ? 1 : 0;
    }
  }

  void end_stint() {
    constexpr double kInjectedSlowdown = 0.3;
    const bool computed = heartbeat.pulse().activity == Activity::computing && !phase;
    if (computed && slowed) {
      std::this_thread::sleep_for(kInjectedSlowdown * (clock.read() - stint_began));
    }
    const Instant ended = clock.read();
    compute_time += computed ? ended - stint_began : Seconds();
    stint_began = ended;
  }

  void suffer() {
    const Affliction affliction = heartbeat.take_affliction();
    if (affliction == Affliction::none) {
      return;
    }
    while (affliction == Affliction::stuck) {
      switch_to(Activity::computing);
      std::this_thread::sleep_for(std::chrono::hours(1));
    }
    if (affliction == Affliction::slow) {
      slowed = true;
    } else {
      corruption = affliction == Affliction::nan ? Corruption::nan : Corruption::bit_flip;
    }
  }

  // Waits for a message from the agent, unless the generation ends first. Others keep their turn.
  template <class Wanted>
  Wanted await() {
    switch_to(Activity::communicating);
    for (auto each = early.begin();; ++each) {
      check_interrupt();
      if (each == early.end()) {
        each = early.insert(each, heartbeat.next().message);
      }
      if (std::holds_alternative<Wanted>(*each)) {
        Wanted wanted = std::get<Wanted>(std::move(*each));
        early.erase(each);
        return wanted;
      }
    }
  }

  Heartbeat heartbeat;
  Snapshots snapshots;
  bool declared = false;
  std::list<Message> early;
  std::vector<Step> pauses;
  std::optional<Step> review;
  Instant step_began;
  Seconds snapshot_time{};

  const OwnTime clock;
  Instant stint_began;
  Seconds compute_time{};
  std::optional<std::string> phase;
  Instant phase_began;
  std::map<std::string, double> phase_times;
  std::map<std::string, double> values;

  bool slowed = false;
  std::optional<Corruption> corruption;
};

Client::Client() : Client(inherited_socket()) {}

Client::Client(Fd socket) : session_(std::make_unique<Session>(std::move(socket))) {}

Client::~Client() = default;

const Placement& Client::placement() const {
  return session_->heartbeat.placement();
}

Start Client::join(const ckpt::Layout& layout, const Role& role) {
  Session& session = *session_;
  const bool declared = std::exchange(session.declared, true);
  session.heartbeat.send(Park{declared ? std::nullopt : std::optional(layout), role});
  while (true) {
    Delivery delivery = session.heartbeat.next();
    if (const auto* resume = std::get_if<Resume>(&delivery.message)) {
      session.early.clear();
      session.pauses = resume->pauses;
      session.review = resume->review;
      session.step_began = now();
      session.snapshot_time = session.compute_time = {};
      session.stint_began = session.clock.read();
      session.phase.reset();
      session.phase_times.clear();
      session.values.clear();
      session.heartbeat.pulse().phase = 0;
      session.heartbeat.pulse().activity = Activity::computing;
      session.heartbeat.pulse().collectives = 0;
      return session.snapshots.resume(layout, *resume, std::move(delivery.descriptors));
    }
  }
}

std::vector<MutableBytes> Client::slots() const {
  return session_->snapshots.slots();
}

std::vector<std::string> Client::exchange(const std::string& value) {
  session_->heartbeat.send(Offer{value});
  return session_->await<Exchanged>().values;
}

void Client::on_interrupt(std::function<void()> abort) {
  session_->heartbeat.on_interrupt(std::move(abort));
}

void Client::mark(Activity activity) {
  session_->suffer();
  session_->switch_to(activity);
  session_->check_interrupt();
}

void Client::count_collectives(std::int64_t count) {
  session_->heartbeat.pulse().collectives = count;
  session_->heartbeat.pulse().counted = true;
}

void Client::on_stack(std::function<std::string()> describe) {
  session_->heartbeat.on_stack(std::move(describe));
}

void Client::enter_phase(const std::string& name) {
  session_->end_stint();
  session_->phase = name;
  session_->phase_began = now();
  session_->heartbeat.pulse().phase = checksum(bytes_of(name));
  session_->heartbeat.send(Enter{name});
}

void Client::leave_phase() {
  Session& session = *session_;
  session.end_stint();
  session.heartbeat.pulse().phase = 0;
  if (const auto name = std::exchange(session.phase, std::nullopt)) {
    session.phase_times[*name] += (now() - session.phase_began).count();
  }
}

void Client::request_stop() {
  session_->heartbeat.pulse().signal = SIGTERM;
}

std::optional<Corruption> Client::take_corruption() {
  session_->suffer();
  return std::exchange(session_->corruption, std::nullopt);
}

bool Client::snapshot_due(Step step) const {
  return session_->snapshots.due(step);
}

Draft Client::acquire(Step step, bool last) {
  const Instant began = now();
  const Draft draft = session_->snapshots.acquire(step, last);
  session_->snapshot_time += now() - began;
  return draft;
}

void Client::publish(const Draft& draft, Seconds cost) {
  const Instant began = now();
  session_->snapshots.publish(draft);
  session_->snapshot_time += now() - began + cost;
}

void Client::record(const std::string& name, double value) {
  constexpr std::size_t kLongestName = 200;
  constexpr std::size_t kMostNames = 256;
  if (name.empty() || name.size() > kLongestName) {
    throw InputError("a value's name must have 1 to {} bytes, not {}", kLongestName, name.size());
  }
  if (session_->values.size() == kMostNames && !session_->values.contains(name)) {
    throw InputError("{} can't be recorded: a step may have {} values", name, kMostNames);
  }
  session_->values[name] = value;
}

void Client::end_step(Step step, std::optional<double> loss, std::optional<Seconds> compute) {
  Session& session = *session_;
  session.end_stint();
  const Instant ended = now();
  const Seconds duration = ended - std::exchange(session.step_began, ended);
  session.heartbeat.send(
      StepDone{step, duration.count(), std::exchange(session.snapshot_time, {}).count(), loss,
               session.snapshots.kept(), session.snapshots.settled(step),
               compute.value_or(std::exchange(session.compute_time, {})).count(),
               std::exchange(session.phase_times, {}), std::exchange(session.values, {})});
  if (std::ranges::count(session.pauses, step) > 0) {
    session.await<Proceed>();
    session.step_began = now();
  }
  if (session.review == step) {
    const auto pace = session.await<Pace>();
    session.snapshots.set_stride(pace.stride);
    session.review = pace.next_review;
  }
  mark(Activity::computing);
}

void Client::reject(const Rejection& rejection) {
  session_->heartbeat.send(rejection);
}

void Client::finish(Step step) {
  session_->heartbeat.send(Finish{step});
}

void Client::await_saved() {
  session_->await<Proceed>();
  session_->step_began = now();
  session_->switch_to(Activity::computing);
}

void Client::leave(Seconds patience) {
  session_->heartbeat.send(Leave{});
  session_->heartbeat.await_dismissal(patience);
}

void Client::fail(const std::exception& error) {
  session_->heartbeat.send(Failure{error.what(), exit_status_of(error)});
}

}  // namespace backstay::rank
