#include "runtime/cli/train_command.h"

#include <unistd.h>

#include "base/log.h"
#include "base/units.h"
#include "runtime/agent/agent.h"
#include "runtime/agent/preflight.h"
#include "runtime/agent/simulation.h"

namespace backstay::cli {
namespace {

std::string trainer_program() {
  const auto path =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("backstay-trainer");
  checked(access(path.c_str(), X_OK), "run the trainer", path.native());
  return path;
}

}  // namespace

ExitStatus run_train(const JobFlags& flags, train::TrainOptions training) {
  agent::AgentOptions options = resolve(flags, training.model);
  coordinator::JobSpec& spec = options.spec;
  train::resolve(training, spec.ranks());
  spec.recipe = {train::identity(training), train::settings(training)};
  spec.last_step = Step(training.max_steps);
  options.command = {trainer_program(), train::to_json(training)};
  options.uses_gpus = training.device == "cuda";
  options.billing.title =
      fmt::format("{}; {} on {}", train::describe(training), format_count(spec.ranks(), "rank"),
                  format_count(spec.nodes, "node"));
  options.billing.last_step = spec.last_step;
  options.billing.tokens_per_step = train::tokens_per_step(training);

  if (const auto step = agent::preflight(options)) {
    fmt::print("job {} finished at step {}; a higher --max-steps trains on\n", spec.name, *step);
    return ExitStatus::finished;
  }
  const agent::Outcome outcome = flags.simulated_nodes
                                     ? agent::simulate_nodes(options, !flags.no_replace_nodes)
                                     : agent::run_agent(options);
  if (!outcome.message.empty()) {
    log_error(outcome.message);
  }
  return outcome.status;
}

}  // namespace backstay::cli
