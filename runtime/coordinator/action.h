#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/ids.h"
#include "ckpt/manifest.h"
#include "proto/coordinator.pb.h"
#include "runtime/coordinator/injection.h"
#include "runtime/report/event.h"

// What the coordinator's decisions ask of its shell, which carries them out in order.
namespace backstay::coordinator {

// One stream from an agent. An agent that joins again gets a new one.
using AgentId = Id<struct AgentKind>;

struct Send {
  std::vector<AgentId> to;
  proto::Command command;
};
// End the agent's stream. The coordinator has already forgotten it.
struct Disconnect {
  AgentId agent;
};
// Write the persistent manifest, perhaps prune, and then answer with a ManifestResult.
struct WriteManifest {
  std::int64_t round;
  ckpt::ManifestHead head;
  std::vector<proto::ManifestBody> pieces;
  bool prune = true;
};
// Remove the pieces of a persistent save that will never be committed, then call on_discarded().
struct Discard {
  ckpt::CheckpointId checkpoint;
};
// Record in the store those that fire once, log them all, and give this to on_marked().
struct MarkInjected {
  std::vector<Injector::Shot> shots;
  // The generation whose ranks wait for them.
  std::optional<Generation> paused;
};

// Record it in the store, and answer with a RollbackResult.
struct RecordRollback {
  proto::Rollback rollback;
  // A persistent checkpoint without which it is refused.
  std::optional<ckpt::CheckpointId> target;
  bool pin_abandoned = false;
};

struct RollbackResult {
  // Empty if it is recorded.
  std::string error;
  // Nothing was written. After any other error it may have been.
  bool refused = false;
};

// Look at the lease, again and again, and call on_confirmed() once it is seen to be ours still.
struct ConfirmOffice {
  std::int64_t ticket;
};

// Stop at once, and let the lease lapse.
struct Abdicate {};

// End this process with SIGKILL: an injected fault.
struct Die {};

// The job is over. Leave office once the agents have hung up.
struct Close {
  proto::Exit exit;
};

using Action = std::variant<Send, Disconnect, report::Event, WriteManifest, Discard, MarkInjected,
                            RecordRollback, ConfirmOffice, Abdicate, Die, Close>;
using Actions = std::vector<Action>;

struct ManifestResult {
  std::int64_t round;
  // Empty if the checkpoint is committed.
  std::string error;
  // Then, what the persistent tier has, oldest first.
  std::vector<ckpt::ManifestHead> stored;
};

}  // namespace backstay::coordinator
