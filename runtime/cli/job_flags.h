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
  report::Outputs outputs;
  std::string log_level = "INFO";
  std::vector<std::string> config_files;

  std::optional<std::string> nodes;
  std::string resize_delay = "10";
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
  std::string local_address;

  std::string local_dir;
  std::string persistent_dir;
  // The job's persistent folder itself, with no name added.
  std::string save_dir;
  // By tier.
  std::array<std::string, 4> intervals{"auto", "auto", "auto", "auto"};
  std::optional<int> replicas;
  agent::Replication replication{4};
  int keep = 3;
  std::int64_t keep_every = 0;
  std::optional<std::string> storage_timeout;

  std::optional<std::string> step_timeout;
  std::optional<std::string> max_runtime;
  std::optional<std::string> exit_minutes;
  std::optional<std::string> slurm_runtime;
  std::string join_timeout = "600";
  std::string timeout_floor = "30";
  int max_restarts = 5;
  int max_host_faults = 3;
  bool replace_stragglers = false;
  bool skip_nan_batches = false;
  double spike_factor = 0;
  std::vector<std::string> injections;
  std::vector<std::string> simulated_faults;
};

// `flags` must outlive the parsing.
void add_job_flags(CLI::App& app, JobFlags& flags);

// Only those that say where the job is, and how it is reached.
void add_place_flags(CLI::App& app, JobFlags& flags);

void add_save_flag(CLI::App& app, JobFlags& flags);

// A flag's check. A script's unset variable must not pass for a flag that wasn't given.
std::string objection_to_folder(const std::string& text);

// Everything about a job except the program that it runs. An elastic job gets every size in its
// range. Throws InputError.
agent::AgentOptions resolve(const JobFlags& flags, const std::string& default_name);

}  // namespace backstay::cli
