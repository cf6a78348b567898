#include "runtime/cli/train_command.h"

#include "base/log.h"
#include "base/units.h"
#include "runtime/cli/dry_run.h"
#include "runtime/cli/slurm.h"
#include "runtime/cli/start_job.h"

namespace backstay::cli {
namespace {

// Resolves the options for the most nodes that they fit. An elastic job keeps only the sizes with
// the same layout, and whole data-parallel groups that share out the same global batch.
train::TrainOptions choose_sizes(coordinator::JobSpec& spec, train::TrainOptions training) {
  while (!spec.sizes.empty() &&
         !train::divides_among(training, spec.sizes.back() * spec.ranks_per_node)) {
    spec.sizes.pop_back();
  }
  spec.nodes = spec.most_nodes();
  train::resolve(training, spec.ranks());
  std::erase_if(spec.sizes, [&](int nodes) {
    return !train::can_resize(training, nodes * spec.ranks_per_node);
  });
  if (spec.sizes.size() == 1) {
    log_warning(
        fmt::format("this layout and global batch fit only {}, so the job can't change size",
                    format_count(spec.nodes, "node")));
  }
  return training;
}

// A folder of files would otherwise be so many jobs of one name.
std::string default_name(const JobFlags& flags, const train::TrainOptions& given) {
  return flags.config_files.empty() || given.given.contains("--model")
             ? train::model_name(given)
             : std::filesystem::path(flags.config_files.back()).stem().native();
}

}  // namespace

agent::AgentOptions resolve_training_job(const JobFlags& flags, const train::TrainOptions& given) {
  agent::AgentOptions options = resolve(flags, default_name(flags, given));
  coordinator::JobSpec& spec = options.spec;
  const train::TrainOptions training = choose_sizes(spec, given);
  if (flags.simulated_nodes && spec.size_for(*flags.simulated_nodes + flags.spares) == 0) {
    throw InputError("the global batch can't be shared out among {} or fewer",
                     format_count(*flags.simulated_nodes, "node"));
  }
  spec.recipe = {train::identity(training), train::settings(training)};
  spec.last_step = Step(training.max_steps);
  const train::ParallelLayout& layout = training.layout;
  spec.workload.stages = layout.pipeline;
  spec.workload.lanes = layout.expert > 1 ? layout.tensor * layout.expert : 1;
  options.command = [program = installed_file("backstay-trainer"), training,
                     per_node = spec.ranks_per_node](int nodes) {
    std::vector words = train::to_arguments(train::resized(training, nodes * per_node));
    words.insert(words.begin(), program);
    return words;
  };
  // OpenMP's idle threads would spin for milliseconds, which is ruinous once cores are shared.
  options.environment["GOMP_SPINCOUNT"] = "10000";
  options.uses_gpus = training.device == "cuda";
  options.billing.title =
      fmt::format("{}; {} on {}{}", train::describe(training), format_count(spec.ranks(), "rank"),
                  format_count(spec.nodes, "node"), train::describe_layout(training));
  options.billing.last_step = spec.last_step;
  options.billing.tokens_per_step = train::tokens_per_step(training);
  if (training.dry_run) {
    fmt::print("{}", describe_plan(options, training));
  }
  return options;
}

agent::AgentOptions prepare_training_job(const JobFlags& typed, train::TrainOptions given,
                                         const LoadFlags& load) {
  const JobFlags flags = laid_out_by_slurm(typed);
  const StartingPoint start(resolve(flags, default_name(flags, given)), flags, load);
  start.bequeath(given);
  agent::AgentOptions job = resolve_training_job(flags, given);
  start.bind(job);
  if (!train::is_dry_run(given)) {
    start.seed(job);
    if (!flags.job_name && !flags.save_dir.empty()) {
      log_note(fmt::format("the job's log is in {}", job.job_dir.native()));
    }
  }
  return job;
}

ExitStatus run_train(const JobFlags& flags, const train::TrainOptions& training,
                     const LoadFlags& load) {
  const agent::AgentOptions job = prepare_training_job(flags, training, load);
  return train::is_dry_run(training) ? ExitStatus::finished : start_job(flags, job);
}

}  // namespace backstay::cli
