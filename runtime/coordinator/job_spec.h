#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/catalog.h"
#include "ckpt/tier.h"
#include "runtime/coordinator/history.h"
#include "runtime/coordinator/injection.h"
#include "runtime/coordinator/interval.h"

namespace backstay::coordinator {

enum class Program {
  // Its ranks join at once, and outlive each other's faults.
  trainer,
  // Its ranks start together and are replaced together. They may never join, and end by exiting.
  script,
  // A script that started the agents, and so can't be restarted or judged by them.
  guest,
};

// Which ranks have as much to compute as each other: those of one stage, which is an equal run of
// the ranks, whose numbers leave the same remainder by `lanes`.
struct Workload {
  int stages = 1;
  int lanes = 1;

  int kind_of(int rank, int ranks) const { return rank * stages / ranks * lanes + rank % lanes; }
};

// What a job is, as far as the coordinator's decisions go.
struct JobSpec {
  std::string name;
  // Such a job resumes only checkpoints that the very same flags made.
  bool name_is_default = false;
  // Agents with another id belong to another launch, and are refused.
  std::string launch_id;

  // The most that it may have or, within a coordinator, what it has now.
  int nodes = 1;
  // For an elastic job, every number of nodes that it can run on, in order. Otherwise empty.
  std::vector<int> sizes;
  // How long nodes are missing, or stand by, before an elastic job changes size.
  Seconds resize_delay{10};
  int ranks_per_node = 1;
  // Spares that are known to be coming. Any further agent is one too.
  int spares = 0;

  // By tier. The local one is off when there is no local folder.
  std::array<Interval, 4> intervals;
  int replicas = 0;
  int keep = 3;
  std::int64_t keep_every = 0;

  int max_restarts = 5;
  Seconds join_timeout{600};
  // Nothing if it is learned.
  std::optional<Seconds> step_timeout;
  Seconds timeout_floor{30};
  int max_host_faults = 3;
  bool replace_stragglers = false;
  Workload workload;
  bool skip_nan_batches = false;
  // A loss this many times the recent median is a spike. 0 for never.
  double spike_factor = 0;
  std::vector<Injection> injections;

  ckpt::Recipe recipe;
  Program program = Program::trainer;
  // Out of reach for a script, which has its own.
  Step last_step;

  bool runs_script() const { return program != Program::trainer; }
  int ranks() const { return nodes * ranks_per_node; }
  int fewest_nodes() const { return sizes.empty() ? nodes : sizes.front(); }
  int most_nodes() const { return sizes.empty() ? nodes : sizes.back(); }
  // The most nodes that it can run on with so many agents; 0 if they are too few.
  int size_for(int agents) const;
  int wanted_replicas() const {
    return interval(ckpt::Tier::replica).on() ? std::min(replicas, nodes - 1) : 0;
  }
  Node node_of(Rank rank) const { return Node(rank.value / ranks_per_node); }
  Rank first_rank_of(Node node) const { return Rank(node.value * ranks_per_node); }
  const Interval& interval(ckpt::Tier tier) const { return intervals.at(static_cast<int>(tier)); }
};

// The setting in a script's recipe that names it.
constexpr const char* kScriptSetting = "the script";

// The flags on which all of a job's nodes must agree.
std::map<std::string, std::string> terms_of(const JobSpec& spec);

bool is_of_another_launch(const JobSpec& spec, const proto::Join& join);

// "--lr is 0.001 there and 0.002 here" for each flag that differs. Empty if none does.
std::string describe_differences(const std::map<std::string, std::string>& there,
                                 const std::map<std::string, std::string>& here);

// Throws InputError unless the job may resume from the checkpoint, which is in `place`.
void check_resumable(const JobSpec& spec, const ckpt::ManifestHead& head, const std::string& place);

// The step at which the job finished, if the persistent tier's checkpoints (oldest first) show that
// it has.
std::optional<Step> finished_at(const JobSpec& spec, const std::vector<ckpt::Entry>& stored,
                                const History& history);

}  // namespace backstay::coordinator
