#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "base/socket.h"
#include "ckpt/secret.h"
#include "proto/coordinator.pb.h"
#include "runtime/coordinator/job_spec.h"

namespace backstay::bench {

// All of a job's mock agents, spares too, on the calling thread. Each has a TLS connection of its
// own. They complete a step together every second, and their heartbeats are spread evenly.
class Swarm {
 public:
  // Returns once all have connected. `spec` must outlive it.
  Swarm(const coordinator::JobSpec& spec, const Endpoint& coordinator, const ckpt::Secret& secret);
  ~Swarm();

  // Runs the agents. Throws Error if a stream ends, or `what` takes a minute.
  void run_until(const std::function<bool()>& done, std::string_view what);

  // How many commands of this kind all agents have received.
  std::int64_t received(proto::Command::CommandCase kind) const;

  void kill_a_rank(int agent);
  // Ends its stream.
  void kill(int agent);

 private:
  class Streams;
  std::unique_ptr<Streams> streams_;
};

}  // namespace backstay::bench
