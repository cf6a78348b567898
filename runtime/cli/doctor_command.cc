#include "runtime/cli/doctor_command.h"

#include <CLI/CLI.hpp>
#include <csignal>
#include <set>
#include <thread>

#include "base/log.h"
#include "base/process.h"
#include "runtime/cli/slurm.h"
#include "runtime/cli/start_job.h"
#include "runtime/doctor/doctor.h"
#include "runtime/train/gpu_presence.h"

namespace backstay::cli {
namespace {

constexpr std::uint64_t kLargestSize = 16 * kKiB * kMiB;

struct DoctorFlags {
  JobFlags job{.join_timeout = "60"};
  std::string device;
  std::uint64_t bytes = 256 * kMiB;
  bool json = false;
};

doctor::DoctorOptions resolve_doctor(DoctorFlags flags, bool ranks_are_given) {
  const int gpus = train::count_gpus();
  if (flags.device.empty()) {
    flags.device = gpus > 0 ? "cuda" : "cpu";
  }
  const JobFlags job = [&] {
    JobFlags laid_out = laid_out_by_slurm(flags.job);
    const int neighbours = laid_out.simulated_nodes.value_or(slurm_task().place.on_host);
    // One rank alone would have nobody to reduce with.
    const int on_cpu = laid_out.nodes || neighbours > 1 ? 1 : 2;
    if (!ranks_are_given) {
      laid_out.ranks_per_node = flags.device == "cuda" ? std::max(1, gpus / neighbours) : on_cpu;
    }
    return laid_out;
  }();
  agent::AgentOptions options = fitted_to_host(job, resolve(job, "job"));
  options.uses_gpus = flags.device == "cuda";
  // Two slots, and each rank's array on the host and on its device.
  if (flags.bytes * (2 + 2 * job.ranks_per_node) > options.memory_budget) {
    throw InputError("this node has too little memory for that --size");
  }
  return {options,
          job.simulated_nodes.value_or(options.spec.nodes) + options.spec.spares,
          flags.device,
          job.ranks_per_node,
          installed_file("backstay-probe"),
          round_up(flags.bytes, kMiB),
          flags.json};
}

ExitStatus run_doctor(const DoctorFlags& flags, bool ranks_are_given) {
  std::signal(SIGPIPE, SIG_IGN);
  const doctor::DoctorOptions options = resolve_doctor(flags, ranks_are_given);
  std::vector<Process> simulated;
  while (flags.job.simulated_nodes && std::ssize(simulated) + 1 < options.nodes) {
    simulated.push_back(Process::fork([&] {
      try {
        return static_cast<int>(doctor::examine(options));
      } catch (const std::exception& error) {
        log_error(error.what());
        return static_cast<int>(exit_status_of(error));
      }
    }));
  }
  const ExitStatus status = doctor::examine(options);
  for (Process& node : simulated) {
    while (!node.ended()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  return status;
}

}  // namespace

void add_doctor_command(CLI::App& app, std::function<ExitStatus()>& chosen) {
  CLI::App& doctor = *app.add_subcommand("doctor", "Check and time this node, or a job's nodes");
  const auto flags = std::make_shared<DoctorFlags>();
  doctor.add_option("--device", flags->device, "By default, cuda where there is a GPU")
      ->check(CLI::IsMember({"cpu", "cuda"}));
  doctor.add_option("--size", flags->bytes, "What each timing moves; by default, 256MiB")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->check(CLI::Range(std::uint64_t{1}, kLargestSize).description(""))
      ->type_name("SIZE");
  doctor.add_flag("--json", flags->json, "Print every finding as JSON");

  // It takes a job's flags as they are, and its help shows those that it goes by.
  const std::size_t own = doctor.get_options().size();
  add_job_flags(doctor, flags->job);
  add_save_flag(doctor, flags->job);
  const std::set<std::string> shown{
      "log-dir",        "persistent-ckpt-dir", "local-ckpt-dir",    "nnodes",
      "nproc-per-node", "simulate-nodes",      "network-interface", "local-addr",
      "join-timeout",   "storage-timeout",     "replica-streams"};
  const std::vector<CLI::Option*> options = doctor.get_options();
  for (CLI::Option* option : std::span(options).subspan(own)) {
    option->group(shown.contains(option->get_lnames().front()) ? "As for the job" : "");
    doctor.get_option("--simulate-nodes")->remove_excludes(option);
  }
  doctor.get_option("--nnodes")->description("Nodes, each started with this command");
  const CLI::Option* ranks = doctor.get_option("--nproc-per-node")
                                 ->description("Ranks on each node; by default, one for each GPU")
                                 ->default_str("");
  doctor.callback([&chosen, flags, ranks] {
    chosen = [flags, ranks] { return run_doctor(*flags, ranks->count() > 0); };
  });
}

}  // namespace backstay::cli
