#include "tests/simulation/network.h"

namespace backstay::simulation {

void Network::cut(const Host& from, const Host& to, Instant until) {
  Instant& end = cuts_[from.number][to.number];
  end = std::max(end, until);
}

Network::Probe Network::probe(const Host& client, const Process& server) const {
  const Instant silent_until =
      std::max(parted_until(client, server.host), server.host.frozen_until);
  if (!server.host.powered || silent_until > loop.now()) {
    return Probe::silent;
  }
  return server.alive ? Probe::listening : Probe::refused;
}

}  // namespace backstay::simulation
