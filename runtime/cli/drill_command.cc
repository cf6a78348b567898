#include "runtime/cli/drill_command.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <csignal>
#include <random>
#include <thread>

#include "base/log.h"
#include "base/process.h"
#include "base/units.h"
#include "ckpt/digest.h"
#include "runtime/agent/preflight.h"
#include "runtime/cli/checkpoint_dir.h"
#include "runtime/cli/command_line.h"
#include "runtime/cli/drill_report.h"
#include "runtime/cli/train_command.h"

namespace backstay::cli {
namespace {

using report::FaultKind;

constexpr int kMostFaults = 2000;
// Faults begin once the persistent tier has two checkpoints, so that one can be damaged.
constexpr std::int64_t kPersistentInterval = 10;
constexpr std::int64_t kCalmSteps = 2 * kPersistentInterval + 2;
constexpr std::int64_t kStepsPerFault = 5;
constexpr std::int64_t kFewestStepsPerFault = 3;
// By then the node has been missed.
constexpr Seconds kFrozenSpell{7};

struct DrillFlags {
  DrillFlags() { job.timeout_floor = "3"; }

  JobFlags job;
  train::TrainOptions training;
  int faults = static_cast<int>(coordinator::Injection::kinds().size());
  std::vector<std::string> kinds;
  bool json = false;
};

void apply_defaults(DrillFlags& flags) {
  JobFlags& job = flags.job;
  if (!job.nodes && !job.simulated_nodes) {
    job.simulated_nodes = 4;
  }
  // Commands on several machines must all arrive at one name.
  const std::string stamp = fmt::format("-{:%Y%m%d-%H%M%S}", fmt::localtime(std::time(nullptr)));
  job.job_name = job.job_name.value_or("drill" + (job.simulated_nodes ? stamp : ""));
  if (job.simulated_nodes && job.local_dir.empty()) {
    job.local_dir = std::filesystem::path(job.log_dir) / (*job.job_name + "-local");
  }
  const auto set_interval = [&](ckpt::Tier tier, std::int64_t steps) {
    std::string& interval = job.intervals.at(static_cast<int>(tier));
    interval = interval == "auto" ? std::to_string(steps) : interval;
  };
  set_interval(ckpt::Tier::replica, 2);
  set_interval(ckpt::Tier::persistent, kPersistentInterval);
  if (!job.local_dir.empty()) {
    set_interval(ckpt::Tier::local, kStepsPerFault);
  }
  train::FlagValues& given = flags.training.given;
  if (!given.contains("--data-path")) {
    given["--mock-data"] = "true";
  }
  given["--check-weights-interval"] = "1";
  given.erase("--dry-run");
  given.try_emplace("--max-steps", std::to_string(kCalmSteps + kStepsPerFault * flags.faults));
  if (const auto least = kCalmSteps + kFewestStepsPerFault * flags.faults;
      std::stod(given["--max-steps"]) < least) {
    throw InputError("{} need a --max-steps of at least {}", format_count(flags.faults, "fault"),
                     least);
  }
}

// Every kind comes once before any comes again. It is a function of the flags alone.
std::vector<std::string> plan_storm(const DrillFlags& flags, const coordinator::JobSpec& spec) {
  const int ranks = spec.ranks();
  std::vector<std::string> kinds = flags.kinds;
  for (const FaultKind kind : coordinator::Injection::kinds()) {
    if (flags.kinds.empty() && (kind != FaultKind::bit_flip || ranks > 1)) {
      kinds.emplace_back(report::name_of(kind));
    }
  }
  std::mt19937_64 random(std::stoll(spec.recipe.identity.at("--seed")));
  const std::int64_t spacing = (spec.last_step.value - kCalmSteps) / flags.faults;
  std::vector<std::string> left;
  std::vector<std::string> injections;
  for (int fault = 0; fault < flags.faults; ++fault) {
    left = left.empty() ? kinds : left;
    const auto kind = left.begin() + random() % left.size();
    const bool lasts = *kind == "disk_full" || *kind == "storage_stalled";
    injections.push_back(fmt::format("{}@step={},rank={}{}", *kind, kCalmSteps + fault * spacing,
                                     random() % ranks, lasts ? ",for=2" : ""));
    left.erase(kind);
  }
  return injections;
}

// Does what a scheduler would for one command: wakes it if it freezes, and returns how it ended.
ProcessEnd supervise(Process& command) {
  constexpr Seconds kGlance{0.02};
  for (Instant awake = now(); !command.ended(); std::this_thread::sleep_for(kGlance)) {
    if (!command.stopped()) {
      awake = now();
    } else if (now() - awake >= kFrozenSpell) {
      command.signal(SIGCONT);
    }
  }
  return *command.ended();
}

// Runs the job again after each stop or loss. Returns whether it finished.
bool run_to_end(const JobFlags& job, const train::TrainOptions& training,
                const std::filesystem::path& job_dir) {
  const std::filesystem::path path = job_dir / fmt::format("output-{}", host_name());
  log_note(fmt::format("running {}, with its output in {}", *job.job_name, path.native()));
  const Fd output = open_file(path, O_WRONLY | O_CREAT | O_APPEND);
  for (std::size_t runs = 0; runs <= job.injections.size(); ++runs) {
    Process command = Process::fork([&] {
      dup2(output.get(), STDOUT_FILENO);
      try {
        return static_cast<int>(run_train(job, training));
      } catch (const std::exception& error) {
        log_error(error.what());
        return static_cast<int>(exit_status_of(error));
      }
    });
    const ProcessEnd end = supervise(command);
    if (end.signal != SIGKILL && ExitStatus{end.status} != ExitStatus::requeue) {
      return end.signal == 0 && end.status == 0;
    }
  }
  return false;
}

std::string digest_of(const agent::AgentOptions& job) {
  OpenCheckpoint checkpoint(find_newest(job.persistent_dir, job.spec.last_step));
  return ckpt::digest(checkpoint.reader());
}

ExitStatus run_drill(DrillFlags flags) {
  apply_defaults(flags);
  JobFlags calm = flags.job;
  calm.job_name = *flags.job.job_name + "-calm";
  calm.injections.clear();
  calm.simulated_faults.clear();
  const agent::AgentOptions calm_job = resolve_training_job(calm, flags.training);
  if (!calm_job.spec.sizes.empty()) {
    throw InputError("a drill takes one number of nodes, since only that makes two runs equal");
  }
  JobFlags storm = flags.job;
  storm.job_name = *flags.job.job_name + "-storm";
  std::ranges::move(plan_storm(flags, calm_job.spec), std::back_inserter(storm.injections));
  const agent::AgentOptions storm_job = resolve_training_job(storm, flags.training);
  if (agent::preflight(storm_job)) {
    throw InputError("drill {} has been run already. Give another --job-name", *flags.job.job_name);
  }
  agent::preflight(calm_job);

  if (!run_to_end(calm, flags.training, calm_job.job_dir)) {
    throw Error("the undisturbed run failed");
  }
  const bool finished = run_to_end(storm, flags.training, storm_job.job_dir);
  const report::LogSummary undisturbed = report::summarise_log(calm_job.job_dir);
  const DrillResult result{flags.faults, undisturbed,
                           report::summarise_log(storm_job.job_dir, undisturbed.usual_step),
                           digest_of(calm_job), finished ? digest_of(storm_job) : ""};
  print_drill(result, flags.json);
  return result.objections().empty() ? ExitStatus::finished : ExitStatus::failed;
}

}  // namespace

void add_drill_command(CLI::App& app, std::function<ExitStatus()>& chosen) {
  CLI::App& drill =
      *app.add_subcommand("drill", "Run a job under a storm of faults, and check its result");
  const auto flags = std::make_shared<DrillFlags>();
  drill.callback([&chosen, flags] { chosen = [flags] { return run_drill(*flags); }; });
  drill.add_option("--faults", flags->faults, "How many to inject; --seed chooses their order")
      ->check(CLI::Range(1, kMostFaults))
      ->capture_default_str();
  drill.add_option("--kinds", flags->kinds, "Only these, such as rank_killed,node_lost")
      ->delimiter(',')
      ->take_all();
  drill.add_flag("--json", flags->json, "Print JSON");
  train::add_training_flags(drill, flags->training);
  add_job_flags(drill, flags->job);
  add_config_flags(drill, flags->job.config_files);
}

}  // namespace backstay::cli
