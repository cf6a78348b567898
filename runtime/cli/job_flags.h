#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/agent/options.h"

namespace CLI {
class App;
}

namespace backstay::cli {

// The flags that say how a job runs, as they were typed.
struct JobFlags {
  std::optional<std::string> job_name;
  std::string log_dir = "runs";
  std::int64_t log_interval = 10;

  std::optional<int> nodes;
  int ranks_per_node = 1;
  std::optional<int> simulated_nodes;
  int spares = 0;
  bool no_replace_nodes = false;

  std::optional<std::string> rdzv_endpoint;
  std::optional<std::string> master_addr;
  int master_port = 29500;
  std::optional<int> node_rank;
  std::string rdzv_id = "none";
  std::string network_interface;

  std::string local_dir;
  std::string persistent_dir;
  // By tier.
  std::array<std::string, 4> intervals{"auto", "auto", "auto", "auto"};
  std::optional<int> replicas;
  agent::Replication replication{4};
  int keep = 3;
  std::int64_t keep_every = 0;
  std::optional<std::string> storage_timeout;

  std::optional<std::string> step_timeout;
  std::optional<std::string> max_runtime;
  std::string join_timeout = "600";
  int max_restarts = 5;
  std::vector<std::string> injections;
  std::vector<std::string> simulated_faults;
};

// `flags` must outlive the parsing.
void add_job_flags(CLI::App& app, JobFlags& flags);

// Everything about a job except the program that it runs. Throws InputError.
agent::AgentOptions resolve(const JobFlags& flags, const std::string& default_name);

}  // namespace backstay::cli
