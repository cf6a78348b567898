#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/ids.h"
#include "ckpt/manifest.h"
#include "proto/coordinator.pb.h"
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
// Write the persistent manifest and prune, then answer with a ManifestResult.
struct WriteManifest {
  std::int64_t round;
  ckpt::ManifestHead head;
  std::vector<proto::ManifestBody> pieces;
};
// Remove the pieces of a persistent save that will never be committed, then call on_discarded().
struct Discard {
  ckpt::CheckpointId checkpoint;
};
// Before any later action, record in the store that an injection has fired, and flush the log.
struct MarkInjected {
  std::string name;
};
// The job is over. Leave office once the agents have hung up.
struct Close {};

using Action =
    std::variant<Send, Disconnect, report::Event, WriteManifest, Discard, MarkInjected, Close>;
using Actions = std::vector<Action>;

struct ManifestResult {
  std::int64_t round;
  // Empty if the checkpoint is committed.
  std::string error;
  // Then, what the persistent tier has, oldest first.
  std::vector<ckpt::ManifestHead> stored;
};

}  // namespace backstay::coordinator
