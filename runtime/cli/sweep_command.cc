#include "runtime/cli/sweep_command.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <csignal>
#include <cstring>

#include "base/log.h"
#include "base/process.h"
#include "base/units.h"
#include "ckpt/posix_store.h"
#include "runtime/cli/command_line.h"
#include "runtime/cli/start_job.h"
#include "runtime/cli/sweep_results.h"
#include "runtime/cli/train_command.h"
#include "runtime/cli/train_flags.h"
#include "runtime/report/outputs.h"

namespace backstay::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kMostSteps = 1'000'000;
constexpr int kSpareSteps = 1000;
constexpr int kGlanceMilliseconds = 10;
constexpr const char* kOutputName = "output.log";
constexpr const char* kScratchName = "checkpoints";

struct SweepFlags {
  std::string folder;
  std::int64_t steps = 3;
  std::string timeout = "10m";
  std::string csv;
  JobFlags job;
  train::TrainOptions training;
  LoadFlags load;
};

// In memory that a trial's process shares with the sweep's.
struct Workload {
  std::int64_t ranks;
  std::int64_t tokens_per_step;
};

CLI::App& add_sweep(CLI::App& app, SweepFlags& flags) {
  CLI::App& sweep = *app.add_subcommand(
      "sweep", "Run each configuration in a folder for a few steps, and rank them by speed");
  sweep.add_option("FOLDER", flags.folder, "Of .yaml, .yml and .json files")->required();
  sweep.add_option("--steps", flags.steps, "Steps for each, of which the first isn't timed")
      ->check(CLI::Range(2, kMostSteps))
      ->capture_default_str();
  sweep.add_option("--timeout", flags.timeout, "The time after which one counts as hung")
      ->capture_default_str();
  sweep.add_option("--csv", flags.csv, "By default, sweep.csv in <log-dir>/<job-name>");
  add_train_flags(sweep, flags.job, flags.training, flags.load);
  sweep.remove_option(sweep.get_option("--dry-run"));
  return sweep;
}

std::vector<fs::path> configurations_in(const std::string& folder) {
  std::error_code error;
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string ending = CLI::detail::to_lower(entry.path().extension());
    if (!entry.path().filename().native().starts_with('.') &&
        (ending == ".yaml" || ending == ".yml" || ending == ".json")) {
      files.push_back(entry.path());
    }
  }
  if (error) {
    throw InputError("cannot list {}: {}", folder, error.message());
  }
  if (files.empty()) {
    throw InputError("{} has no .yaml, .yml or .json file", folder);
  }
  std::ranges::sort(files);
  return files;
}

// Keeps a trial away from the real job's folders, which its file may name, and from retries.
void confine(SweepFlags& flags, const fs::path& job_dir, std::int64_t steps) {
  JobFlags& job = flags.job;
  if (!has_checkpoint(flags.load.dir) && is_same_place(flags.load.dir, job.save_dir)) {
    flags.load.dir.clear();
  }
  flags.load.finetune = !flags.load.dir.empty();
  job.job_name = job_dir.filename();
  job.log_dir = job_dir.parent_path();
  job.save_dir = job_dir / kScratchName;
  job.persistent_dir.clear();
  job.local_dir.clear();
  for (const ckpt::Tier tier : {ckpt::Tier::local, ckpt::Tier::persistent}) {
    job.intervals.at(static_cast<int>(tier)) = "-1";
  }
  if (job.outputs.tensorboard_dir) {
    job.outputs.tensorboard_dir->clear();
  }
  job.max_restarts = 0;
  job.log_interval = 1;
  train::FlagValues& given = flags.training.given;
  if (!given.contains("--data-path")) {
    given["--mock-data"] = "true";
  }
  // At the usual scale, the first steps of fp16 would skip their updates.
  given["--loss-scale"] = "1";
  // It is to be killed before its last step, which it would save.
  given["--max-steps"] = std::to_string(steps + kSpareSteps);
}

std::string last_error_in(const fs::path& output) {
  constexpr std::string_view kMark = "backstay: error: ";
  const std::string text = read_file(output);
  const std::size_t mark = text.rfind(kMark);
  const std::size_t start = mark + kMark.size();
  return mark == text.npos ? "" : text.substr(start, text.find('\n', start) - start);
}

class Sweep {
 public:
  Sweep(SweepFlags flags, std::vector<std::string> words)
      : flags_(std::move(flags)), words_(std::move(words)) {
    const auto timeout = coordinator::parse_duration(flags_.timeout);
    timeout_ =
        timeout ? *timeout : throw InputError("--timeout: \"{}\" is no time", flags_.timeout);
    const std::string name =
        fmt::format("sweep-{:%Y%m%d-%H%M%S}-{}", fmt::localtime(std::time(nullptr)), getpid());
    folder_ =
        resolve({.job_name = flags_.job.job_name, .log_dir = flags_.job.log_dir}, name).job_dir;
    csv_ = flags_.csv.empty() ? folder_ / "sweep.csv" : fs::path(flags_.csv);
  }

  ExitStatus run() {
    const std::vector<fs::path> files = configurations_in(flags_.folder);
    try {
      ckpt::create_folders(folder_);
      save_results();
    } catch (const Error& error) {
      throw InputError("{}", error.what());
    }
    take_orphans();
    for (auto file = files.begin(); file != files.end() && !interrupted_; ++file) {
      log_note(fmt::format("running {} ({} of {})", printable(file->filename()), trials_.size() + 1,
                           files.size()));
      trials_.push_back(try_out(*file));
      save_results();
    }
    fmt::print("{}\nThe table is in {}, and each one's output under {}\n", table_of(trials_),
               csv_.native(), folder_.native());
    if (interrupted_ || !trials_.front().failure.empty()) {
      std::fflush(stdout);
      throw Error("{}", interrupted_ ? "the sweep was interrupted" : "no configuration ran");
    }
    return ExitStatus::finished;
  }

 private:
  void save_results() {
    rank_trials(trials_);
    write_all(open_file(csv_, O_WRONLY | O_CREAT | O_TRUNC), bytes_of(csv_of(trials_)),
              csv_.native());
  }

  // In a process of its own, so that neither its ENV_VARS nor its failure reaches the next.
  int train(const fs::path& file, const fs::path& job_dir, Workload& workload) const try {
    setsid();
    const Fd output = open_file(job_dir / kOutputName, O_WRONLY | O_CREAT | O_APPEND);
    dup2(output.get(), STDOUT_FILENO);
    dup2(output.get(), STDERR_FILENO);
    CLI::App app;
    app.option_defaults()->take_last();
    SweepFlags flags;
    add_sweep(app, flags);
    std::vector<std::string> words = words_;
    words.insert(std::ranges::find(words, "--"), "--config=" + file.native());
    note_unneeded(parse_command_line(app, words));
    confine(flags, job_dir, flags_.steps);
    const agent::AgentOptions job = prepare_training_job(flags.job, flags.training, flags.load);
    workload = {job.spec.ranks(), job.billing.tokens_per_step};
    return static_cast<int>(start_job(flags.job, job));
  } catch (const std::exception& error) {
    log_error(error.what());
    return static_cast<int>(exit_status_of(error));
  }

  // Returns why it failed, if it did.
  std::string watch(Process& job, StepWatch& steps, const fs::path& job_dir) {
    WatchClock clock;
    for (const Instant deadline = clock.read() + timeout_; clock.read() < deadline;) {
      const std::optional<ProcessEnd> end = job.ended();
      if (steps.has_all()) {
        return "";
      }
      if (end) {
        const std::string error = last_error_in(job_dir / kOutputName);
        return !error.empty() ? error
                              : fmt::format("it {} after {}", end->describe(),
                                            format_count(steps.seen(), "step"));
      }
      pollfd signals{signals_.fd().get(), POLLIN};
      interrupted_ = poll(&signals, 1, kGlanceMilliseconds) > 0;
      if (interrupted_) {
        return "interrupted";
      }
    }
    return fmt::format("timed out after {}, with {} done", format_duration(timeout_),
                       format_count(steps.seen(), "step"));
  }

  Trial try_out(const fs::path& file) {
    Trial trial{file.filename()};
    const fs::path job_dir = folder_ / trial.name;
    if (std::error_code error; !fs::create_directory(job_dir, error) && error) {
      return {trial.name, fmt::format("cannot create {}: {}", job_dir.native(), error.message())};
    }
    open_file(job_dir / kOutputName, O_WRONLY | O_CREAT | O_TRUNC);
    StepWatch steps(job_dir, flags_.steps);
    const Mapping shared =
        Mapping::shared(create_shared_memory("trial", sizeof(Workload)), "trial");
    auto& workload = *reinterpret_cast<Workload*>(shared.bytes().data());
    {
      Process job = Process::fork([&] { return train(file, job_dir, workload); });
      trial.failure = watch(job, steps, job_dir);
    }
    // Its nodes and ranks die with it, and are ours until they have let go of memory and GPUs.
    while (wait(nullptr) > 0) {
    }
    std::error_code gone_already;
    fs::remove_all(job_dir / kScratchName, gone_already);
    if (trial.failure.empty()) {
      trial.ranks = workload.ranks;
      trial.tokens_per_step = workload.tokens_per_step;
      steps.time(trial);
    }
    return trial;
  }

  const SweepFlags flags_;
  const std::vector<std::string> words_;
  Seconds timeout_{};
  fs::path folder_;
  fs::path csv_;
  Signals signals_{SIGINT, SIGTERM};
  bool interrupted_ = false;
  std::vector<Trial> trials_;
};

}  // namespace

void add_sweep_command(CLI::App& app, const std::vector<std::string>& words,
                       std::function<ExitStatus()>& chosen) {
  const auto flags = std::make_shared<SweepFlags>();
  CLI::App& sweep = add_sweep(app, *flags);
  sweep.callback([&, flags] {
    for (const char* name : {"--train-iters", "--max-steps"}) {
      // A base file's budget is a real job's.
      const bool is_typed = std::ranges::any_of(
          words, [&](const std::string& word) { return with_dashes(word).starts_with(name); });
      if (is_typed && flags->training.given.contains(name) && sweep.count("--steps") == 0) {
        const double steps = std::stod(flags->training.given[name]);
        flags->steps = static_cast<std::int64_t>(std::clamp<double>(steps, 2, kMostSteps));
      }
    }
    chosen = [&words, flags] { return Sweep(*flags, words).run(); };
  });
}

}  // namespace backstay::cli
