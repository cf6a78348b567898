#include "runtime/cli/monitor_flags.h"

#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstring>

#include "base/socket.h"
#include "ckpt/open_store.h"
#include "runtime/cli/monitor_commands.h"
#include "runtime/coordinator/interval.h"

namespace backstay::cli {
namespace {

namespace fs = std::filesystem;

// It is made later, by whichever node coordinates.
std::string tensorboard_folder(const std::string& given) {
  if (given.empty() || ckpt::is_url(given)) {
    throw InputError("--tensorboard-dir: \"{}\" is no folder. Mount a bucket to write there",
                     given);
  }
  const fs::path folder = fs::absolute(given);
  fs::path nearest = folder;
  while (access(nearest.c_str(), F_OK) != 0 && errno == ENOENT) {
    nearest = nearest.parent_path();
  }
  if (access((nearest / ".").c_str(), W_OK) != 0) {
    throw InputError("--tensorboard-dir: cannot write in {}: {}", nearest.native(),
                     std::strerror(errno));
  }
  return folder;
}

std::string trace_name(const std::string& given) {
  constexpr std::size_t kLongest = 200;
  if (given.empty() || given.size() > kLongest || given.find('/') != std::string::npos) {
    throw InputError("--trace-name \"{}\" must be a file's name: no '/', and 1 to {} bytes", given,
                     kLongest);
  }
  return given;
}

std::string metrics_address(const std::string& given) {
  constexpr int kHighestPort = 65535;
  const std::size_t colon = given.rfind(':');
  const std::string host = colon == std::string::npos ? "127.0.0.1" : given.substr(0, colon);
  const auto port = coordinator::parse_count(given.substr(colon + 1));
  if (!port || *port < 1 || *port > kHighestPort || host.empty()) {
    throw InputError("--metrics-port: \"{}\" is not PORT or ADDRESS:PORT, with a port from 1 to {}",
                     given, kHighestPort);
  }
  try {
    // The port itself may be held by another of the job's agents.
    const Endpoint own = local_endpoint(listen_on({Endpoint::parse(host).host, 0}));
    return Endpoint{own.host, static_cast<int>(*port)}.text();
  } catch (const Error& error) {
    throw InputError("--metrics-port: {}. 0.0.0.0 stands for each node's own addresses",
                     error.what());
  }
}

}  // namespace

void add_monitor_flags(CLI::App& command, report::Outputs& outputs) {
  constexpr std::int64_t kMostSteps = 1'000'000'000;
  command.option_defaults()->group("Monitoring");
  command.add_flag_callback(
      "--enable-tensorboard",
      [&] { outputs.tensorboard_dir = outputs.tensorboard_dir.value_or(""); },
      "Write TensorBoard's files in JOB_DIR/tensorboard");
  command.add_option_function<std::string>(
      "--tensorboard-dir",
      [&](const std::string& given) { outputs.tensorboard_dir = tensorboard_folder(given); },
      "Write them in this folder");
  command.add_option_function<std::string>(
      "--trace-name", [&](const std::string& given) { outputs.trace_name = trace_name(given); },
      "Trace steps and saves for Perfetto, in JOB_DIR/profile/NAME_trace.json");
  command
      .add_option_function<std::int64_t>(
          "--profile-ckpt-interval",
          [&](std::int64_t steps) {
            outputs.traced_save_interval = steps;
            outputs.trace_name = outputs.trace_name.value_or("checkpoints");
          },
          "Trace one save of each tier in this many steps")
      ->check(CLI::Range(std::int64_t{1}, kMostSteps));
  command.add_option_function<std::string>(
      "--metrics-port",
      [&](const std::string& given) { outputs.metrics_address = metrics_address(given); },
      "PORT on loopback, or ADDRESS:PORT, at which the coordinator serves Prometheus");
}

void add_monitor_commands(CLI::App& app, std::function<ExitStatus()>& chosen) {
  const auto flags = std::make_shared<MonitorFlags>();
  const auto add = [&](const char* name, const char* help, auto action) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, help);
    command.callback([&chosen, flags, action] { chosen = [=] { return action(*flags); }; });
    command.add_option("JOB_DIR", flags->job_dir, "<log-dir>/<job-name>")->required();
    command.add_flag("--json", flags->json, "Print JSON");
    return command;
  };
  add("status", "Show a job's nodes and tiers, and what a fault would lose now", run_status)
      .add_flag("--watch", flags->watch, "Again each second, until the job finishes or fails");
  add("report", "Show where a job's time went", run_report)
      .add_option("--html", flags->page, "Also write one page with charts")
      ->type_name("FILE");
}

}  // namespace backstay::cli
