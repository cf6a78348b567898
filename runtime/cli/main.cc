#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>

#include "base/log.h"
#include "runtime/cli/ckpt_flags.h"
#include "runtime/cli/command_line.h"
#include "runtime/cli/completion_command.h"
#include "runtime/cli/coordinator_command.h"
#include "runtime/cli/data_command.h"
#include "runtime/cli/doctor_command.h"
#include "runtime/cli/drill_command.h"
#include "runtime/cli/monitor_flags.h"
#include "runtime/cli/operator_commands.h"
#include "runtime/cli/run_command.h"
#include "runtime/cli/scribe_command.h"
#include "runtime/cli/simulate_command.h"
#include "runtime/cli/sweep_command.h"
#include "runtime/cli/train_command.h"
#include "runtime/cli/train_flags.h"

namespace backstay::cli {
namespace {

class Commands {
 public:
  Commands() {
    app_.set_version_flag("--version", BACKSTAY_VERSION);
    app_.require_subcommand(1);
    // Launch scripts override an earlier flag with a later one.
    app_.option_defaults()->take_last();

    CLI::App& train = add(app_, "train", "Pretrain with the built-in trainer, or resume",
                          [this] { return run_train(job_, training_, load_); });
    add_train_flags(train, job_, training_, load_);

    CLI::App& run =
        add(app_, "run", "[OPTIONS] SCRIPT [ARGS...]: supervise it, in torchrun's place",
            [this] { return run_script(job_, run_); });
    add_job_flags(run, job_);
    add_run_flags(run, run_);

    add_monitor_commands(app_, chosen_);
    add_operator_commands();
    add_library_commands();
    add_drill_command(app_, chosen_);
    add_sweep_command(app_, words_, chosen_);
    add_simulate_command(app_, chosen_);
    add_ckpt_commands(app_, chosen_);
    add_data_command(app_, chosen_);
    add_doctor_command(app_, chosen_);
    add_completion_command(app_, chosen_);

    CLI::App& coordinator = add(app_, "coordinator", "Run a job's coordinator apart from its nodes",
                                [this] { return run_coordinator(job_); });
    add_place_flags(coordinator, job_);
    add_save_flag(coordinator, job_);
    coordinator.get_option("--job-name")->required()->description("The job to coordinate");
  }

  ExitStatus run(std::vector<std::string> arguments) {
    const bool bare = arguments.empty();
    if (!bare && (arguments.front() == "run" || arguments.front() == "attend")) {
      std::vector<std::string> rest(arguments.begin() + 1, arguments.end());
      run_.command = guest_.command = take_command(*app_.get_subcommand(arguments.front()), rest);
      arguments.resize(1 + rest.size());
    }
    if (bare) {
      fmt::print(stderr, "{}", app_.help());
    }
    words_ = arguments;
    try {
      note_unneeded(parse_command_line(app_, arguments));
    } catch (const CLI::Success& help) {
      app_.exit(help);
      return ExitStatus::finished;
    }
    if (guest_.socket >= 0) {
      checked(daemon(1, 1), "leave", "the process that started this one");
    }
    return chosen_();
  }

 private:
  // The C API starts these. They are left out of --help.
  void add_library_commands() {
    add(app_, "scribe", "", [this] { return run_scribe(guest_.socket); })
        .group("")
        ->add_option("--socket", guest_.socket)
        ->required();
    CLI::App& attend = *add(app_, "attend", "", [this] { return attend_guest(guest_); }).group("");
    attend.add_option("--socket", guest_.socket)->required();
    attend.add_option("--pid", guest_.pid);
    attend.add_option("--rank", guest_.rank);
    attend.add_option("--ranks", guest_.ranks);
    attend.add_option("--launch", guest_.launch);
  }

  void add_operator_commands() {
    constexpr std::int64_t kMostSteps = 100'000'000'000;
    const auto add_on_job = [this](const char* name, const char* help, auto action) -> CLI::App& {
      CLI::App& command = add(app_, name, help, [this, action] { return action(operator_); });
      command.add_option("JOB_DIR", operator_.job_dir, "<log-dir>/<job-name>")->required();
      return command;
    };
    add_on_job("stop", "Have a job save one step and exit with 75", run_stop);
    add_on_job("inject", "Cause a fault in a running job", run_inject)
        .add_option(
            "FAULT", operator_.fault,
            "KIND, then ,rank=R or ,node=K. KIND is one of " + coordinator::Injection::names())
        ->required();
    CLI::App& rollback =
        add_on_job("rollback", "Take a job back to a persistent checkpoint", run_rollback);
    rollback.add_option("--step", operator_.step, "The checkpoint's step")->required();
    rollback
        .add_option("--skip-steps", operator_.skip_steps, "Pass over the data of this many steps")
        ->check(CLI::Range(std::int64_t{0}, kMostSteps));
    rollback.add_option("--lr", operator_.lr, "The learning rate from there on")
        ->check(CLI::Range(0.0, 1e30));
  }

  CLI::App& add(CLI::App& parent, const char* name, const char* help,
                std::function<ExitStatus()> action) {
    return *parent.add_subcommand(name, help)->callback([this, action = std::move(action)] {
      chosen_ = action;
    });
  }

  CLI::App app_{"Backstay: fault-tolerant training with tiered checkpoints", "backstay"};
  JobFlags job_;
  RunFlags run_;
  GuestFlags guest_;
  OperatorFlags operator_;
  train::TrainOptions training_;
  LoadFlags load_;
  std::vector<std::string> words_;
  std::function<ExitStatus()> chosen_;
};

}  // namespace
}  // namespace backstay::cli

int main(int argc, char** argv) {
  using namespace backstay;
  try {
    return static_cast<int>(cli::Commands().run({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    log_error(error.what());
    return static_cast<int>(exit_status_of(error));
  }
}
