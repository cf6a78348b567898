#include "runtime/cli/train_command.h"

#include "base/units.h"
#include "runtime/cli/start_job.h"

namespace backstay::cli {
namespace {

// Leaves an elastic job only the sizes that share out its global batch.
void choose_sizes(coordinator::JobSpec& spec, const train::TrainOptions& training) {
  std::erase_if(spec.sizes, [&](int nodes) {
    return !train::divides_among(training, nodes * spec.ranks_per_node);
  });
  spec.nodes = spec.most_nodes();
}

}  // namespace

agent::AgentOptions resolve_training_job(const JobFlags& flags, const train::TrainOptions& given) {
  agent::AgentOptions options = resolve(flags, given.model);
  coordinator::JobSpec& spec = options.spec;
  choose_sizes(spec, given);
  train::TrainOptions training = given;
  train::resolve(training, spec.ranks());
  if (flags.simulated_nodes && spec.size_for(*flags.simulated_nodes + flags.spares) == 0) {
    throw InputError("the global batch can't be shared out among {} or fewer",
                     format_count(*flags.simulated_nodes, "node"));
  }
  spec.recipe = {train::identity(training), train::settings(training)};
  spec.last_step = Step(training.max_steps);
  options.command = [program = installed_file("backstay-trainer"), training,
                     micro_batch = given.micro_batch, per_node = spec.ranks_per_node](int nodes) {
    return std::vector{program,
                       train::to_json(train::resized(training, nodes * per_node, micro_batch))};
  };
  // OpenMP's idle threads would spin for milliseconds, which is ruinous once cores are shared.
  options.environment["GOMP_SPINCOUNT"] = "10000";
  options.uses_gpus = training.device == "cuda";
  options.billing.title =
      fmt::format("{}; {} on {}", train::describe(training), format_count(spec.ranks(), "rank"),
                  format_count(spec.nodes, "node"));
  options.billing.last_step = spec.last_step;
  options.billing.tokens_per_step = train::tokens_per_step(training);

  return options;
}

ExitStatus run_train(const JobFlags& flags, const train::TrainOptions& training) {
  return start_job(flags, resolve_training_job(flags, training));
}

}  // namespace backstay::cli
