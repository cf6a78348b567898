#include "runtime/cli/job_flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <random>

#include "base/checksum.h"
#include "ckpt/open_store.h"
#include "runtime/agent/job_folder.h"
#include "runtime/agent/machine.h"
#include "runtime/cli/job_folders.h"
#include "runtime/cli/monitor_flags.h"

namespace backstay::cli {
namespace {

using coordinator::Interval;

constexpr int kMostNodes = 1 << 16;
constexpr int kMostOnOneMachine = 256;
constexpr int kMostStreams = 32;
constexpr int kMostCount = 1'000'000'000;
constexpr std::size_t kLongestName = 200;
constexpr int kRendezvousPort = 29400;
// The rest is for training itself.
constexpr double kShareOfMemoryForSlots = 0.75;
constexpr std::array kIntervalFlags = {"--memory-ckpt-interval", "--replica-interval",
                                       "--local-ckpt-interval", "--persistent-ckpt-interval"};

void add_node_flags(CLI::App& app, JobFlags& flags) {
  app.option_defaults()->group("Nodes");
  app.add_option("--nnodes,--num-nodes", flags.nodes,
                 "N or MIN:MAX nodes, each started with this command; more are spares");
  app.add_option("--resize-delay", flags.resize_delay,
                 "Seconds before a job with MIN:MAX nodes shrinks or grows")
      ->capture_default_str();
  app.add_option("--nproc-per-node,--num-gpus,--gpus-per-node", flags.ranks_per_node,
                 "Ranks on each node")
      ->check(CLI::Range(1, kMostOnOneMachine))
      ->capture_default_str();
  auto* simulate = app.add_option("--simulate-nodes", flags.simulated_nodes,
                                  "Run this many nodes as processes on this machine")
                       ->check(CLI::Range(1, kMostOnOneMachine));
  app.add_option("--spares", flags.spares, "Simulated spare nodes")
      ->check(CLI::Range(0, kMostOnOneMachine))
      ->needs(simulate);
  app.add_flag("--no-replace-nodes", flags.no_replace_nodes, "Leave lost simulated nodes lost")
      ->needs(simulate);
  app.add_option("--rdzv-endpoint", flags.rdzv_endpoint,
                 "HOST[:PORT] of the first coordinator; optional")
      ->excludes(simulate);
  app.add_option("--master-addr", flags.master_addr, "The same, with --master-port")
      ->excludes(simulate);
  app.add_option("--master-port", flags.master_port)
      ->check(CLI::Range(0, 65535))
      ->capture_default_str();
  app.add_option("--node-rank", flags.node_rank, "Which node this one asks to be")
      ->check(CLI::Range(0, kMostNodes))
      ->excludes(simulate);
  app.add_option("--local-addr", flags.local_address,
                 "The name or address at which other nodes reach this one");
  app.add_option("--rdzv-id", flags.rdzv_id, "Nodes with another id are refused");
}

void add_checkpoint_flags(CLI::App& app, JobFlags& flags) {
  app.option_defaults()->group("Checkpoints");
  app.add_option("--local-ckpt-dir", flags.local_dir, "A folder on each node's own disk");
  constexpr std::array kAutomatic = {"every step", "1% of the time", "2m", "10m"};
  for (std::size_t tier = 0; tier < kIntervalFlags.size(); ++tier) {
    app.add_option(
        kIntervalFlags[tier], flags.intervals[tier],
        fmt::format("Steps (50), a time (10m), -1 for off, or auto ({})", kAutomatic[tier]));
  }
  app.add_option("--replicas", flags.replicas, "Copies on other nodes; 1 where there are two")
      ->check(CLI::Range(0, kMostNodes));
  app.add_option("--replica-streams", flags.replication.streams, "Connections for each large piece")
      ->check(CLI::Range(1, kMostStreams))
      ->capture_default_str();
  app.add_option("--replica-bandwidth", flags.replication.bandwidth,
                 "Bytes a second (500MB) that a node may take in replicas; by default, no limit")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->type_name("SIZE");
  app.add_option("--keep", flags.keep, "Persistent checkpoints kept")
      ->check(CLI::Range(1, kMostCount))
      ->capture_default_str();
  app.add_option("--keep-every", flags.keep_every,
                 "Also keep the first at or after each multiple of this many steps")
      ->check(CLI::Range(1, kMostCount));
  app.add_option("--storage-timeout", flags.storage_timeout,
                 "Seconds after which silent persistent storage counts as failing")
      ->default_str(fmt::format("{}", ckpt::kStorageTimeout.count()));
}

void add_fault_flags(CLI::App& app, JobFlags& flags) {
  app.option_defaults()->group("Faults");
  app.add_option("--step-timeout", flags.step_timeout,
                 "Seconds after which a step is stuck; by default, it is learned");
  app.add_option("--timeout-floor", flags.timeout_floor,
                 "Seconds that no learned timeout goes below")
      ->capture_default_str();
  app.add_option("--max-host-faults", flags.max_host_faults,
                 "Faults in an hour after which a host is left out; 0 for never")
      ->check(CLI::Range(0, kMostCount))
      ->capture_default_str();
  app.add_flag("--replace-stragglers", flags.replace_stragglers,
               "Kill slow ranks, not just name them");
  app.add_flag("--skip-nan-batches", flags.skip_nan_batches,
               "Pass over a batch that gives NaN twice");
  app.add_option("--rollback-on-spike", flags.spike_factor,
                 "Roll back, and skip the data, when the loss is this many times its recent median")
      ->check(CLI::Range(1.01, 1e30));
  app.add_option("--max-restarts", flags.max_restarts, "Restarts in a row without progress")
      ->check(CLI::Range(0, kMostCount))
      ->capture_default_str();
  app.add_option("--max-runtime", flags.max_runtime,
                 "Seconds by which to have saved and exited with 75");
  app.add_option("--exit-duration-in-mins", flags.exit_minutes, "The same, in minutes");
  app.add_option("--runtime", flags.slurm_runtime, "The same, as Slurm writes it: [D-]HH:MM:SS");
  app.add_option("--join-timeout", flags.join_timeout, "Seconds to wait for a missing node")
      ->capture_default_str();
  app.add_option(
         "--inject", flags.injections,
         "KIND@step=N, KIND@time=S or KIND@every=S, then ,rank=R or ,node=K. KIND is one of " +
             coordinator::Injection::names())
      ->allow_extra_args(false)
      ->take_all();
  app.add_option("--sim-fault-desc", flags.simulated_faults,
                 "TYPE,DELAY: the same as --inject TYPE@every=DELAY")
      ->allow_extra_args(false)
      ->take_all();
}

Seconds duration_of(const char* flag, const std::string& text) {
  if (const auto time = coordinator::parse_duration(text)) {
    return *time;
  }
  throw InputError("{}: \"{}\" is no time: give seconds above 0, or a time such as 10m", flag,
                   text);
}

// M, M:S, H:M:S, D-H, D-H:M or D-H:M:S.
Seconds slurm_duration(const std::string& text) {
  constexpr double kSecondsIn[] = {86400, 3600, 60, 1};
  const std::size_t dash = text.find('-');
  auto fields = CLI::detail::split(text.substr(dash + 1), ':');
  if (dash != text.npos) {
    fields.insert(fields.begin(), text.substr(0, dash));
  }
  std::size_t unit = dash != text.npos ? 0 : fields.size() == 3 ? 1 : 2;
  Seconds time{};
  for (const std::string& field : fields) {
    const auto count = coordinator::parse_count(field);
    if (!count || unit == std::size(kSecondsIn)) {
      throw InputError("--runtime: \"{}\" is not minutes, or [D-]HH:MM:SS", text);
    }
    time += Seconds(*count * kSecondsIn[unit++]);
  }
  return time;
}

// The shortest of those that were given. As in Slurm, a --runtime of 0 is no limit.
std::optional<Seconds> time_limit(const JobFlags& flags) {
  std::vector<Seconds> limits;
  if (flags.max_runtime) {
    limits.push_back(duration_of("--max-runtime", *flags.max_runtime));
  }
  if (flags.exit_minutes) {
    const auto time = coordinator::parse_duration(*flags.exit_minutes + "m");
    limits.push_back(time ? *time
                          : throw InputError("--exit-duration-in-mins: \"{}\" is no number above 0",
                                             *flags.exit_minutes));
  }
  if (flags.slurm_runtime && slurm_duration(*flags.slurm_runtime) > Seconds()) {
    limits.push_back(slurm_duration(*flags.slurm_runtime));
  }
  return limits.empty() ? std::nullopt : std::optional(std::ranges::min(limits));
}

std::pair<int, int> node_range(const JobFlags& flags) {
  const std::string text = flags.nodes.value_or(std::to_string(flags.simulated_nodes.value_or(1)));
  const auto least = coordinator::parse_count(text.substr(0, text.find(':')));
  const auto most = coordinator::parse_count(text.substr(text.find(':') + 1));
  if (!least || !most || *least < 1 || *least > *most || *most > kMostNodes) {
    throw InputError("--nnodes: \"{}\" is not N or MIN:MAX, from 1 to {}", text, kMostNodes);
  }
  if (flags.simulated_nodes && (flags.simulated_nodes < least || flags.simulated_nodes > most)) {
    throw InputError("--nnodes {} contradicts --simulate-nodes {}", text, *flags.simulated_nodes);
  }
  return {*least, *most};
}

void resolve_nodes(const JobFlags& flags, coordinator::JobSpec& spec) {
  const auto [least, most] = node_range(flags);
  spec.nodes = most;
  for (int size = least; least < most && size <= most; ++size) {
    spec.sizes.push_back(size);
  }
  spec.resize_delay = duration_of("--resize-delay", flags.resize_delay);
  spec.ranks_per_node = flags.ranks_per_node;
  spec.spares = flags.spares;
  if (flags.simulated_nodes && spec.ranks() > kMostOnOneMachine) {
    throw InputError("{} ranks can't be simulated: the limit is {}", spec.ranks(),
                     kMostOnOneMachine);
  }
  spec.replicas = flags.replicas.value_or(std::min(1, spec.nodes - 1));
  if (spec.replicas >= spec.nodes) {
    throw InputError("--replicas {} needs {} nodes, and this job has {}", spec.replicas,
                     spec.replicas + 1, spec.nodes);
  }
}

void resolve_intervals(const JobFlags& flags, coordinator::JobSpec& spec) {
  for (std::size_t tier = 0; tier < kIntervalFlags.size(); ++tier) {
    try {
      spec.intervals[tier] = Interval::parse(flags.intervals[tier]);
    } catch (const InputError& error) {
      throw InputError("{}: {}", kIntervalFlags[tier], error.what());
    }
  }
  Interval& local = spec.intervals[static_cast<int>(ckpt::Tier::local)];
  if (flags.local_dir.empty()) {
    if (local.on() && local.kind != Interval::Kind::automatic) {
      throw InputError("--local-ckpt-interval needs --local-ckpt-dir");
    }
    local = {Interval::Kind::off};
  }
}

void resolve_faults(const JobFlags& flags, agent::AgentOptions& options) {
  coordinator::JobSpec& spec = options.spec;
  spec.max_restarts = flags.max_restarts;
  spec.join_timeout = duration_of("--join-timeout", flags.join_timeout);
  if (const auto limit = time_limit(flags)) {
    options.deadline = now() + *limit;
  }
  if (flags.step_timeout) {
    spec.step_timeout = duration_of("--step-timeout", *flags.step_timeout);
  }
  spec.timeout_floor = duration_of("--timeout-floor", flags.timeout_floor);
  spec.max_host_faults = flags.max_host_faults;
  spec.replace_stragglers = flags.replace_stragglers;
  spec.skip_nan_batches = flags.skip_nan_batches;
  spec.spike_factor = flags.spike_factor;
  std::vector<std::string> texts = flags.injections;
  for (std::string text : flags.simulated_faults) {
    // Launch scripts leave it empty.
    std::erase(text, ' ');
    if (!text.empty()) {
      texts.push_back(text.replace(std::min(text.find(','), text.size()), 1, "@every="));
    }
  }
  for (const std::string& text : texts) {
    spec.injections.push_back(coordinator::Injection::parse(text, spec.nodes, spec.ranks_per_node));
  }
}

std::string own_address(const JobFlags& flags, const std::optional<Endpoint>& endpoint) {
  if (!flags.local_address.empty()) {
    return local_endpoint(listen_on({flags.local_address, 0})).host;
  }
  if (!flags.network_interface.empty() || !endpoint) {
    return interface_address(flags.network_interface);
  }
  const std::string address = address_toward(endpoint->host);
  // Many hosts map their own name to a loopback address, where no other node could reach them.
  const bool meant = is_loopback(endpoint->host) || endpoint->host == "localhost";
  return is_loopback(address) && !meant ? interface_address("") : address;
}

void resolve_network(const JobFlags& flags, agent::AgentOptions& options) {
  options.host = host_name();
  // Launch scripts leave it empty.
  if (flags.rdzv_endpoint && !flags.rdzv_endpoint->empty()) {
    options.endpoint = Endpoint::parse(*flags.rdzv_endpoint, kRendezvousPort);
  } else if (flags.master_addr) {
    options.endpoint = Endpoint::parse(*flags.master_addr, flags.master_port);
  }
  if (flags.node_rank > 0 && !flags.nodes) {
    throw InputError("--node-rank requires --nnodes");
  }
  if (flags.node_rank) {
    options.node = Node(*flags.node_rank);
  }
  if (flags.simulated_nodes || options.spec.nodes == 1) {
    // All of the job is this command, so it listens on loopback and no other command may join.
    options.address = "127.0.0.1";
    options.endpoint.reset();
    options.node = flags.simulated_nodes ? std::nullopt : std::optional(Node(0));
    std::random_device random;
    options.spec.launch_id = fmt::format("{:08x}{:08x}", random(), random());
  } else {
    options.address = own_address(flags, options.endpoint);
    options.spec.launch_id = flags.rdzv_id;
  }
}

void resolve_folders(const JobFlags& flags, agent::AgentOptions& options) {
  const std::string& name = options.spec.name;
  if (name.empty() || name == "." || name == ".." || name.find('/') != std::string::npos ||
      name.size() > kLongestName) {
    throw InputError("--job-name \"{}\" must be a folder's name: no '/', and 1 to {} bytes", name,
                     kLongestName);
  }
  for (const std::string& dir : {flags.log_dir, flags.local_dir}) {
    if (ckpt::is_url(dir)) {
      throw InputError("{} is a URL, which only --persistent-ckpt-dir may be", dir);
    }
  }
  // Before the job's name can pass for a bucket's.
  ckpt::open_store(flags.persistent_dir);
  options.storage_timeout = flags.storage_timeout
                                ? duration_of("--storage-timeout", *flags.storage_timeout)
                                : ckpt::kStorageTimeout;
  options.job_dir = std::filesystem::path(flags.log_dir) / name;
  options.persistent_dir = flags.persistent_dir.empty()
                               ? default_checkpoint_dir(options.job_dir, name)
                               : std::filesystem::path(flags.persistent_dir) / name;
  if (!flags.save_dir.empty()) {
    options.persistent_dir = flags.save_dir;
    if (!flags.job_name && agent::is_another_jobs_folder(options)) {
      options.spec.name += fmt::format("-{:08x}", checksum(bytes_of(options.store_location())));
      options.job_dir.replace_filename(name);
    }
  }
  if (!flags.local_dir.empty()) {
    options.local_dir = std::filesystem::path(flags.local_dir) / name;
  }
}

}  // namespace

void add_place_flags(CLI::App& app, JobFlags& flags) {
  app.option_defaults()->group("Job");
  app.add_option("--job-name", flags.job_name, "The job to start or resume; by default, the model");
  app.add_option("--log-dir,--log-path", flags.log_dir, "Holds the job's folder")
      ->capture_default_str();
  app.add_option("--persistent-ckpt-dir", flags.persistent_dir,
                 "A shared folder or s3://BUCKET/PREFIX; by default, in the job's folder");
  app.add_option("--network-interface", flags.network_interface,
                 "The interface on which other nodes reach this one");
}

std::string objection_to_folder(const std::string& text) {
  return text.empty() ? "the folder's name is empty" : "";
}

void add_save_flag(CLI::App& app, JobFlags& flags) {
  app.add_option("--save", flags.save_dir, "The job's persistent folder itself, whatever its name")
      ->check(objection_to_folder)
      ->excludes("--persistent-ckpt-dir");
}

void add_job_flags(CLI::App& app, JobFlags& flags) {
  add_place_flags(app, flags);
  app.add_option("--log-interval", flags.log_interval, "Steps between progress lines")
      ->check(CLI::Range(1, kMostCount))
      ->capture_default_str();
  app.add_option("--log-level", flags.log_level,
                 "DEBUG shows every step, and WARNING and above none")
      ->check(CLI::IsMember({"DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"}, CLI::ignore_case))
      ->each([](const std::string& level) { setenv("BACKSTAY_LOG_LEVEL", level.c_str(), 1); })
      ->capture_default_str();
  add_node_flags(app, flags);
  add_checkpoint_flags(app, flags);
  add_fault_flags(app, flags);
  add_monitor_flags(app, flags.outputs);
}

agent::AgentOptions resolve(const JobFlags& flags, const std::string& default_name) {
  agent::AgentOptions options;
  coordinator::JobSpec& spec = options.spec;
  spec.name = flags.job_name.value_or(default_name);
  spec.name_is_default = !flags.job_name && flags.save_dir.empty();
  spec.keep = flags.keep;
  options.replication = flags.replication;
  spec.keep_every = flags.keep_every;
  resolve_folders(flags, options);
  resolve_nodes(flags, spec);
  resolve_intervals(flags, spec);
  resolve_faults(flags, options);
  resolve_network(flags, options);

  const int nodes_here = flags.simulated_nodes.value_or(1);
  options.memory_budget =
      agent::available_memory() * kShareOfMemoryForSlots / (nodes_here + flags.spares);
  options.environment["OMP_NUM_THREADS"] =
      std::to_string(std::max(1, agent::available_cores() / (nodes_here * spec.ranks_per_node)));
  options.billing.checkpoint_dir = options.persistent_dir;
  const std::string level = CLI::detail::to_lower(flags.log_level);
  options.billing.outputs = flags.outputs;
  options.billing.log_interval = level == "debug"  ? 1
                                 : level == "info" ? flags.log_interval
                                                   : kMostCount;
  return options;
}

}  // namespace backstay::cli
