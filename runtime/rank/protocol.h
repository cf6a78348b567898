#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/ids.h"
#include "ckpt/layout.h"
#include "runtime/rank/client.h"

// What a rank and its agent say to each other. It is free of gRPC and Protobuf, because the rank's
// side lives in users' processes.
namespace backstay::rank {

// The environment variable with the number of a rank's socket to its agent, a colon, and its inode.
constexpr const char* kSocketVariable = "BACKSTAY_AGENT_FD";

// Memory that a rank writes and its agent watches. It starts as zeros.
struct Pulse {
  // Advanced by the heartbeat thread.
  std::atomic<std::uint64_t> beats;
  std::atomic<Activity> activity;
  // How often it has begun to communicate in this generation.
  std::atomic<std::int64_t> collectives;
  // Its program counts collectives, but doesn't say when it is in one.
  std::atomic<bool> counted;
  // A signal that asked the rank to stop, or 0.
  std::atomic<int> signal;
  // The checksum of the name of the phase that it is in, or 0.
  std::atomic<std::uint32_t> phase;
};

// From the agent.

// Comes with the pulse's descriptor.
struct Assign {
  Placement placement;
};
// Answers one Park. Comes with the descriptors of the slot table and then of every slot.
struct Resume {
  Generation generation;
  Step step;
  // The slot that holds `step`; nothing at step 0.
  std::optional<int> slot;
  // Steps between the memory tier's snapshots. At 0, only held steps are snapshots.
  std::int64_t stride = 0;
  // Steps after which the rank waits for Proceed, so that a fault can be injected just there.
  std::vector<Step> pauses;
  // The step after which the first Pace applies, if the stride is automatic.
  std::optional<Step> review;
  std::vector<Amendment> amendments;
};
// The stride from the present review step on. It is sent well ahead, so a rank hardly ever waits.
struct Pace {
  std::int64_t stride = 1;
  Step next_review;
};
struct Proceed {};
struct Exchanged {
  std::vector<std::string> values;
};
struct Interrupt {};
// The job is over. Only a guest is told, since other ranks are ended by their agents.
struct Dismiss {
  ExitStatus status = ExitStatus::finished;
  std::string message;
};

// An injected fault that happens within a rank.
enum class Affliction { none, stuck, slow, nan, bit_flip };

struct Afflict {
  Affliction affliction = Affliction::none;
};

// The heartbeat thread answers with a Stack.
struct ShowStack {};

// From the rank.

// The rank has left its slots alone and waits for Resume. The first one has the layout.
struct Park {
  std::optional<ckpt::Layout> layout;
  Role role;
};
struct Offer {
  std::string value;
};
struct StepDone {
  Step step;
  double seconds = 0;
  double snapshot_seconds = 0;
  std::optional<double> loss;
  // The memory tier's newest snapshot.
  Step kept;
  // No step up to this one will be published any more.
  Step settled;
  // The part of the step in which the rank neither waited for a peer nor for a processor.
  double compute_seconds = 0;
  // The time that the step spent in each named phase.
  std::map<std::string, double> phases;
  std::map<std::string, double> values;
};

struct Enter {
  std::string phase;
};

// The training thread's.
struct Stack {
  std::string text;
};
struct Finish {
  Step step;
};
// A script takes no more steps, and all is well.
struct Leave {};
struct Failure {
  std::string message;
  ExitStatus status = ExitStatus::failed;
};

using Message =
    std::variant<Assign, Resume, Pace, Proceed, Exchanged, Interrupt, Dismiss, Afflict, ShowStack,
                 Park, Offer, StepDone, Enter, Stack, Rejection, Finish, Leave, Failure>;

std::string encode(const Message& message);
Message decode(std::string_view bytes);

}  // namespace backstay::rank
