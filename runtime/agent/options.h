#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/socket.h"
#include "ckpt/open_store.h"
#include "runtime/coordinator/job_spec.h"
#include "runtime/report/terminal.h"

namespace backstay::agent {

// How a node takes pieces from its peers.
struct Replication {
  // Connections for each large piece.
  int streams = 1;
  // Bytes a second that it takes in the background; 0 for no limit. Restores are never held back.
  std::uint64_t bandwidth = 0;
};

// Which of a local rank's streams: 1 for standard output, 2 for standard error, 3 for both. The key
// -1 stands for every rank.
using StreamChoice = std::map<int, int>;

// Where a script's output goes. The names and meanings are torchrun's.
struct ScriptLogs {
  StreamChoice redirects;
  StreamChoice tee;
  // The local ranks that reach the console. Empty for all.
  std::set<int> shown;
  std::string prefix = "[${role_name}${local_rank}]:";
  // By stream: teed lines with any of these go to a further file.
  std::array<std::vector<std::string>, 2> duplicated;
};

// One of several agents that srun has started on a host.
struct Task {
  int local_id = 0;
  int on_host = 1;
  int host = 0;
  int hosts = 1;
};

// How a script's ranks are started, beyond AgentOptions::command.
struct Script {
  // The program that imports PyTorch once and forks ranks. Empty if they start cold.
  std::vector<std::string> warm_host;
  // Where in the command --local-rank=N goes, if it does.
  std::optional<std::size_t> local_rank_at;
  bool virtual_local_rank = false;
  std::string role = "default";
  std::string run_id;
  Seconds shutdown_timeout{};
  std::optional<Task> task;
  ScriptLogs logs;
  // For a guest: the socket to it.
  int guest_socket = -1;
  int guest_pid = 0;
};

// All that one node agent needs to know.
struct AgentOptions {
  coordinator::JobSpec spec;
  report::Billing billing;
  // The program that each rank runs, in a job of so many nodes.
  std::function<std::vector<std::string>(int nodes)> command;

  Script script;
  // For the ranks, unless the user has set them.
  std::map<std::string, std::string> environment;
  // These end in the job's name. The local one is empty when that tier is off, and the
  // persistent one may be a URL.
  std::filesystem::path job_dir;
  std::filesystem::path persistent_dir;
  std::filesystem::path local_dir;
  Seconds storage_timeout{};

  std::string host;
  // The numeric address at which other nodes reach this one.
  std::string address;
  // Where the first coordinator is to listen, if the user said.
  std::optional<Endpoint> endpoint;
  // The node that this agent asks to be.
  std::optional<Node> node;
  // A simulated host's number, which fixes its local folder.
  std::optional<int> simulated_host;
  // It was started because this node was lost, and nobody else could have seen that.
  std::optional<Node> replaces;

  // When to save and stop.
  std::optional<Instant> deadline;
  Replication replication;
  bool uses_gpus = false;
  // This node's shares of the machine.
  std::uint64_t memory_budget = 0;

  // The persistent folder, as it would be named from anywhere.
  std::string store_location() const {
    return ckpt::is_url(persistent_dir) ? persistent_dir
                                        : weakly_canonical(absolute(persistent_dir));
  }
};

// How a job, or one agent's part in it, ended.
struct Outcome {
  ExitStatus status = ExitStatus::finished;
  // For the user, when it failed.
  std::string message;
  // It left as a spare, so the job may be going on.
  bool as_spare = false;
};

}  // namespace backstay::agent
