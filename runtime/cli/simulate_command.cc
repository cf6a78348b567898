#include "runtime/cli/simulate_command.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cmath>

#include "runtime/forecast/comparison.h"

namespace backstay::cli {
namespace {

using coordinator::Interval;
using report::FaultKind;

constexpr int kMostNodes = 1 << 20;
constexpr std::size_t kMostPolicies = 64;
// Each keeps a policy to minutes.
constexpr double kMostNodeSteps = 1e8;
constexpr double kMostSteps = 5e6;
constexpr double kMostFaults = 5000;
constexpr Seconds kLongest{400 * 86400};

struct SimulateFlags {
  forecast::Cluster cluster{.nodes = 128, .modelled_nodes = 4, .node_loss_share = 0.5, .seed = 1};
  int gpus_per_node = 8;
  std::optional<std::int64_t> max_steps;
  std::vector<std::string> injections;
  std::string fault_period = "3h";
  std::vector<int> spares{0, 2, 8};
  // Of the memory, replica and persistent tiers.
  std::array<std::vector<std::string>, 3> intervals{{{"auto"}, {"auto"}, {"auto"}}};
  bool json = false;
};

constexpr std::array kIntervalFlags = {"--memory-ckpt-interval", "--replica-interval",
                                       "--persistent-ckpt-interval"};

Seconds time_of(const std::string& flag, const std::string& text, bool may_be_zero) {
  const auto time = text == "0" && may_be_zero ? Seconds() : coordinator::parse_duration(text);
  if (!time || *time > kLongest) {
    throw InputError("{}: \"{}\" is no time: give seconds{}, or a time such as 10m, up to 400d",
                     flag, text, may_be_zero ? "" : " above 0");
  }
  return *time;
}

void add_cluster_flags(CLI::App& app, SimulateFlags& flags) {
  forecast::Cluster& cluster = flags.cluster;
  const auto add_time = [&](const std::string& flag, Seconds& time, const char* usual,
                            const char* help, bool may_be_zero = true) {
    time = time_of(flag, usual, may_be_zero);
    const auto take = [=, &time](const std::string& text) {
      time = time_of(flag, text, may_be_zero);
    };
    app.add_option_function<std::string>(flag, take, help)->default_str(usual)->type_name("TIME");
  };
  const auto add_size = [&](const char* flag, double& size, const char* usual, const char* help) {
    app.add_option(flag, size, help)
        ->transform(CLI::AsSizeValue(true).description(""))
        ->check(CLI::Range(1.0, 1e18).description(""))
        ->default_val(usual)
        ->default_str(usual)
        ->type_name("SIZE");
  };
  app.option_defaults()->always_capture_default()->group("Job");
  app.add_option("--nnodes,--num-nodes", cluster.nodes)->check(CLI::Range(1, kMostNodes));
  app.add_option("--nproc-per-node,--num-gpus", flags.gpus_per_node, "GPUs on each node")
      ->check(CLI::Range(1, 1024));
  add_time("--step-time", cluster.step_time, "10s", "Of an undisturbed step", false);
  add_time("--snapshot-time", cluster.snapshot_time, "10ms", "What a snapshot adds to a step");
  add_size("--state-size", cluster.state_bytes, "1TB", "Of one checkpoint");
  add_size("--network-bandwidth", cluster.network_bandwidth, "10GB",
           "Bytes a second, for one node");
  add_size("--storage-bandwidth", cluster.storage_bandwidth, "50GB", "Bytes a second, for all");

  app.option_defaults()->group("Faults");
  app.add_option("--fault-every", flags.fault_period,
                 "The job's mean time between faults, or never")
      ->type_name("TIME");
  app.add_option("--node-loss-share", cluster.node_loss_share, "Of faults; the others kill a rank")
      ->check(CLI::Range(0.0, 1.0));
  app.add_option("--inject", flags.injections, "As for a job: rank_killed or node_lost, at a node")
      ->allow_extra_args(false)
      ->take_all()
      ->default_str("");
  add_time("--detection-time", cluster.detection_time, "5s", "Until a fault is noticed");
  add_time("--restart-time", cluster.restart_time, "60s", "Until ranks are ready to load again");
  add_time("--repair-time", cluster.repair_time, "4h", "Until a lost node is replaced");

  app.option_defaults()->group("Simulation");
  add_time("--duration", cluster.duration, "30d", "How long the job runs", false);
  app.add_option("--max-steps", flags.max_steps, "Or until this step")
      ->check(CLI::Range(1.0, kMostSteps).description(""));
  app.add_option("--seed", cluster.seed, "Chooses the faults");
  app.add_option("--modelled-nodes", cluster.modelled_nodes, "Agents that stand for all the nodes")
      ->check(CLI::Range(4, kMostNodes));
}

void resolve(SimulateFlags& flags) {
  forecast::Cluster& cluster = flags.cluster;
  cluster.modelled_nodes = std::min(cluster.modelled_nodes, cluster.nodes);
  if (std::isnan(cluster.node_loss_share)) {
    throw InputError("--node-loss-share must be a number from 0 to 1");
  }
  if (flags.fault_period != "never") {
    cluster.fault_period = time_of("--fault-every", flags.fault_period, false);
  }
  for (const std::string& text : flags.injections) {
    const auto injection = coordinator::Injection::parse(text, cluster.modelled_nodes, 1);
    const bool is_modelled =
        injection.kind == FaultKind::rank_killed || injection.kind == FaultKind::node_lost;
    if (!is_modelled || injection.trigger == coordinator::Injection::Trigger::every) {
      throw InputError(
          "--inject {}: only rank_killed and node_lost are simulated, at a step or a time", text);
    }
    cluster.injections.push_back(injection);
  }
  double steps = cluster.duration / cluster.step_time;
  if (flags.max_steps) {
    cluster.last_step = Step(*flags.max_steps);
    steps = std::min<double>(steps, *flags.max_steps);
  }
  const double heartbeats = steps * std::max(1.0, cluster.step_time / Seconds(10));
  if (steps > kMostSteps || heartbeats * cluster.modelled_nodes > kMostNodeSteps) {
    throw InputError(
        "{:.0f} steps on {} modelled nodes would take too long. Lower --duration or --max-steps",
        steps, cluster.modelled_nodes);
  }
  if (cluster.fault_period) {
    // A job that faults keep from its last step runs for all of the duration.
    cluster.duration = flags.max_steps
                           ? std::min(cluster.duration, kMostFaults * *cluster.fault_period)
                           : cluster.duration;
    if (cluster.duration > kMostFaults * *cluster.fault_period) {
      throw InputError("over {} faults would take too long. Lower --duration", kMostFaults);
    }
  }
}

std::vector<forecast::Policy> policies_of(const SimulateFlags& flags) {
  std::size_t count = flags.spares.size();
  std::array<std::vector<Interval>, 3> intervals;
  for (std::size_t tier = 0; tier < intervals.size(); ++tier) {
    for (const std::string& text : flags.intervals[tier]) {
      try {
        intervals[tier].push_back(Interval::parse(text));
      } catch (const InputError& error) {
        throw InputError("{}: {}", kIntervalFlags[tier], error.what());
      }
    }
    count *= intervals[tier].size();
    if (count > kMostPolicies) {
      throw InputError("the lists make over {} combinations. Give fewer values", kMostPolicies);
    }
  }
  std::vector<forecast::Policy> policies;
  for (const Interval& memory : intervals[0]) {
    for (const Interval& replica : intervals[1]) {
      for (const Interval& persistent : intervals[2]) {
        for (const int spares : flags.spares) {
          policies.push_back({spares, memory, replica, persistent});
        }
      }
    }
  }
  return policies;
}

ExitStatus run_simulate(SimulateFlags flags) {
  resolve(flags);
  const forecast::Comparison comparison(flags.cluster, flags.gpus_per_node, policies_of(flags));
  fmt::print("{}", flags.json ? comparison.json() : comparison.text());
  return ExitStatus::finished;
}

}  // namespace

void add_simulate_command(CLI::App& app, std::function<ExitStatus()>& chosen) {
  CLI::App& simulate =
      *app.add_subcommand("simulate", "Estimate what faults would cost, by intervals and spares");
  const auto flags = std::make_shared<SimulateFlags>();
  simulate.callback([&chosen, flags] { chosen = [flags] { return run_simulate(*flags); }; });
  simulate.add_flag("--json", flags->json, "Print JSON");
  add_cluster_flags(simulate, *flags);
  simulate.option_defaults()->group("To compare, each a list");
  simulate.add_option("--spares", flags->spares, "Spare nodes")
      ->delimiter(',')
      ->take_all()
      ->check(CLI::Range(0, kMostNodes));
  for (std::size_t tier = 0; tier < kIntervalFlags.size(); ++tier) {
    simulate.add_option(kIntervalFlags[tier], flags->intervals[tier], "As for a job")
        ->delimiter(',')
        ->take_all();
  }
}

}  // namespace backstay::cli
