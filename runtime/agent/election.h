#pragma once

#include <memory>
#include <optional>
#include <stop_token>

#include "runtime/agent/candidacy.h"
#include "runtime/agent/options.h"
#include "runtime/coordinator/office.h"

namespace backstay::coordinator {
class Shell;
}

namespace backstay::agent {

// Finds the job's coordinator through the lease in the persistent store, and becomes it when the
// office is vacant, its holder is provably dead, or the lease has been watched to lapse. It owns
// the embedded coordinator, if there is one. Not thread-safe.
class Election {
 public:
  Election(const AgentOptions& options, ckpt::Store& store, ckpt::Secret secret);
  ~Election();

  // Blocks until there is a coordinator to try. Nothing if `stop` is requested. Throws if none
  // appears within the join timeout, or the nodes turn out not to share the store.
  std::optional<Endpoint> find(const std::stop_token& stop);
  // The coordinator that find() gave has answered.
  void note_joined();

  bool hosts_coordinator() const { return shell_ != nullptr; }

 private:
  std::optional<Endpoint> look();
  std::optional<Endpoint> stand(const coordinator::Office::Lease& lease);
  std::optional<Endpoint> where_to_listen();

  const AgentOptions& options_;
  ckpt::Store& store_;
  coordinator::Office office_;
  ckpt::Secret secret_;
  std::unique_ptr<coordinator::Shell> shell_;

  bool has_joined_ = false;
  std::optional<Instant> searching_since_;
  Candidacy candidacy_;
  bool said_searching_ = false;
  std::optional<Instant> stranger_since_;
};

}  // namespace backstay::agent
