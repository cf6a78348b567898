#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>

#include "base/log.h"
#include "runtime/cli/ckpt_flags.h"
#include "runtime/cli/train_command.h"

namespace backstay::cli {
namespace {

// Last first, as CLI11 wants them, and with dashes for the underscores in flags' names.
std::vector<std::string> normalised(int argc, char** argv) {
  std::vector<std::string> arguments(argv + 1, argv + argc);
  for (std::string& argument : arguments) {
    if (argument.starts_with("--")) {
      std::replace(argument.begin(), std::ranges::find(argument, '='), '_', '-');
    }
  }
  std::ranges::reverse(arguments);
  return arguments;
}

class Commands {
 public:
  Commands() {
    app_.set_version_flag("--version", BACKSTAY_VERSION);
    app_.require_subcommand(1);
    // Launch scripts override an earlier flag with a later one.
    app_.option_defaults()->take_last();

    CLI::App& train = add(app_, "train", "Pretrain with the built-in trainer, or resume",
                          [this] { return run_train(job_, training_); });
    train::add_training_flags(train, training_);
    add_job_flags(train, job_);

    add_ckpt_commands(app_, chosen_);
  }

  ExitStatus run(std::vector<std::string> arguments) {
    const bool bare = arguments.empty();
    try {
      app_.parse(arguments);
    } catch (const CLI::Success& help) {
      app_.exit(help);
      return ExitStatus::finished;
    } catch (const CLI::ParseError& error) {
      if (bare) {
        fmt::print(stderr, "{}", app_.help());
      }
      throw InputError("{}. See --help", error.what());
    }
    return chosen_();
  }

 private:
  CLI::App& add(CLI::App& parent, const char* name, const char* help,
                std::function<ExitStatus()> action) {
    return *parent.add_subcommand(name, help)->callback([this, action = std::move(action)] {
      chosen_ = action;
    });
  }

  CLI::App app_{"Backstay: fault-tolerant training with tiered checkpoints", "backstay"};
  JobFlags job_;
  train::TrainOptions training_;
  std::function<ExitStatus()> chosen_;
};

}  // namespace
}  // namespace backstay::cli

int main(int argc, char** argv) {
  using namespace backstay;
  try {
    return static_cast<int>(cli::Commands().run(cli::normalised(argc, argv)));
  } catch (const std::exception& error) {
    log_error(error.what());
    return static_cast<int>(exit_status_of(error));
  }
}
