#include "tests/simulation/election.h"

#include <algorithm>

namespace backstay::simulation {

using Probe = Network::Probe;

Task<Stream*> Election::connect() {
  Loop& loop = world_.loop;
  const Instant began = loop.now();
  while (loop.now() - began <= world_.scenario.spec.join_timeout) {
    Shell* const found = co_await look();
    if (found != nullptr) {
      const Store::Door door{&found->process(), found};
      const Probe answer = co_await knock(world_, process_, door);
      if (answer == Probe::listening && found->in_office()) {
        candidacy_.note_joined();
        co_return &found->accept(process_);
      }
    }
    const Seconds pause = std::clamp((loop.now() - began) / 10, Seconds(0.02), Seconds(0.25));
    co_await loop.sleep(process_, pause);
  }
  co_return nullptr;
}

Task<Shell*> Election::look() {
  Loop& loop = world_.loop;
  if (shell_ != nullptr && shell_->in_office()) {
    co_return shell_;
  }
  if (shell_ != nullptr) {
    if (shell_->has_abdicated()) {
      candidacy_.note_abdication(loop.now());
    }
    co_await shell_->leave();
    shell_ = nullptr;
  }
  const bool reached = co_await world_.store.reach(process_);
  if (!reached) {
    co_return nullptr;
  }
  const Store::Lease lease = world_.store.lease();
  const Store::Door door = world_.store.door();
  Probe answer = Probe::refused;
  if (!candidacy_.is_open(lease, loop.now())) {
    answer = co_await knock(world_, process_, door);
  }
  if (answer == Probe::refused && candidacy_.may_stand(loop.now())) {
    co_await stand(lease);
    co_return shell_;
  }
  co_return answer == Probe::listening ? door.shell : nullptr;
}

Task<> Election::stand(Store::Lease lease) {
  shell_ = &shells_.emplace_back(world_, process_.host);
  const bool took = co_await shell_->take_office(std::move(lease));
  shell_ = took ? shell_ : nullptr;
}

Task<Probe> knock(World& world, const Process& client, Store::Door door) {
  constexpr Seconds kProbePatience{1};
  co_await world.loop.sleep(client, world.network.latency());
  const Probe answer = world.network.probe(client.host, *door.process);
  if (answer == Probe::silent) {
    co_await world.loop.sleep(client, kProbePatience);
  }
  co_return answer;
}

}  // namespace backstay::simulation
