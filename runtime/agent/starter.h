#pragma once

#include <memory>
#include <string>
#include <vector>

#include "proto/coordinator.pb.h"
#include "runtime/agent/options.h"
#include "runtime/agent/rank_process.h"

namespace backstay::agent {

// Where a node's rank processes come from. No call blocks, and all come from the agent's thread.
class Starter {
 public:
  virtual ~Starter() = default;

  // Call on every turn, and when one of sockets() can be read.
  virtual void service() {}
  virtual std::vector<int> sockets() const { return {}; }

  // Has processes stand by for a job of so many nodes: for all of the node's ranks, or as many as
  // the likeliest fault needs.
  virtual void refill(int /*nodes*/, bool /*for_all*/) {}
  // Whether start() can be called for all of the node's ranks.
  virtual bool is_ready() const { return true; }
  // Opens a store for the next launch, which serves until it is closed.
  virtual proto::Rendezvous open_rendezvous() { return {}; }
  virtual void close_rendezvous() {}

  // The process is not yet assigned. Null if there can be none.
  virtual std::unique_ptr<RankProcess> start(const rank::Placement& placement,
                                             const proto::Launch& launch) = 0;
};

// The one for the job's kind of program. `options` must outlive it.
std::unique_ptr<Starter> create_starter(const AgentOptions& options);

// "NAME=value" for each of the ranks' variables that the user hasn't set.
std::vector<std::string> default_settings(const AgentOptions& options);

}  // namespace backstay::agent
