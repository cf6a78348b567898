#include "runtime/rank/client.h"

#include <algorithm>
#include <list>
#include <utility>

#include "base/clock.h"
#include "runtime/rank/heartbeat.h"
#include "runtime/rank/snapshots.h"

namespace backstay::rank {

class Client::Session {
 public:
  void check_interrupt() const {
    if (heartbeat.interrupted()) {
      throw Interrupted("the job is recovering from a fault");
    }
  }

  // Waits for a message from the agent, unless the generation ends first. Others keep their turn.
  template <class Wanted>
  Wanted await() {
    heartbeat.pulse().phase = Phase::communicating;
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
};

Client::Client() : session_(std::make_unique<Session>()) {}

Client::~Client() = default;

const Placement& Client::placement() const {
  return session_->heartbeat.placement();
}

std::optional<Start> Client::join(const ckpt::Layout& layout, const Role& role) {
  Session& session = *session_;
  const bool declared = std::exchange(session.declared, true);
  session.heartbeat.send(Park{declared ? std::nullopt : std::optional(layout), role});
  while (true) {
    Delivery delivery = session.heartbeat.next();
    if (std::holds_alternative<Dismiss>(delivery.message)) {
      return std::nullopt;
    }
    if (const auto* resume = std::get_if<Resume>(&delivery.message)) {
      session.early.clear();
      session.pauses = resume->pauses;
      session.review = resume->review;
      session.step_began = now();
      session.snapshot_time = {};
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

void Client::mark(Phase phase) {
  session_->heartbeat.pulse().phase.store(phase, std::memory_order_relaxed);
  session_->check_interrupt();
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

void Client::end_step(Step step, std::optional<double> loss) {
  Session& session = *session_;
  const Instant ended = now();
  const Seconds duration = ended - std::exchange(session.step_began, ended);
  session.heartbeat.send(StepDone{step, duration.count(),
                                  std::exchange(session.snapshot_time, {}).count(), loss,
                                  session.snapshots.kept(), session.snapshots.settled(step)});
  if (std::ranges::count(session.pauses, step) > 0) {
    session.await<Proceed>();
  }
  if (session.review == step) {
    const auto pace = session.await<Pace>();
    session.snapshots.set_stride(pace.stride);
    session.review = pace.next_review;
  }
  session.check_interrupt();
}

void Client::finish(Step step) {
  session_->heartbeat.send(Finish{step});
}

void Client::fail(const std::exception& error) {
  session_->heartbeat.send(Failure{error.what(), exit_status_of(error)});
}

}  // namespace backstay::rank
