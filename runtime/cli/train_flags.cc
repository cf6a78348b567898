#include "runtime/cli/train_flags.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "runtime/cli/command_line.h"
#include "runtime/coordinator/waivers.h"

namespace backstay::cli {
namespace {

void add_save_interval(CLI::App& app, JobFlags& job) {
  const auto take = [&app, &job](std::int64_t steps) {
    job.intervals.at(static_cast<int>(ckpt::Tier::persistent)) = std::to_string(steps);
    if (app.count("--keep") + app.count("--keep-every") == 0) {
      job.keep_every = steps;
    }
  };
  app.add_option_function<std::int64_t>("--save-interval", take,
                                        "Steps between persistent checkpoints, which all stay")
      ->check(CLI::Range(std::int64_t{1}, std::int64_t{1} << 50).description(""))
      ->excludes("--persistent-ckpt-interval");
}

}  // namespace

void add_train_flags(CLI::App& app, JobFlags& job, train::TrainOptions& training, LoadFlags& load) {
  add_config_flags(app, job.config_files);
  train::add_training_flags(app, training);
  add_job_flags(app, job);
  app.option_defaults()->group("Saving and loading");
  add_save_flag(app, job);
  add_save_interval(app, job);
  app.add_option("--load", load.dir,
                 "Start from this folder's checkpoint, until the job has its own")
      ->check(objection_to_folder);
  app.add_option("--ckpt-step", load.step, "Load this step, not the newest");
  auto* finetune = app.add_flag("--finetune", load.finetune, "Load only the weights, as step 0");
  app.add_flag("--no-load-optim")->description("Implied by --finetune")->needs(finetune);
  app.add_option("--pretrained-checkpoint", load.pretrained_dir,
                 "--load with --finetune, where --load is the job's own folder")
      ->check(objection_to_folder);
  app.add_flag(coordinator::kAllowModelChange, load.allow_model_change,
               "Go on from a checkpoint of another model that has the same tensors");
  app.add_flag(coordinator::kAllowDataChange, load.allow_data_change,
               "Go on from a checkpoint of other data, or another seed, batch or sample length");
}

}  // namespace backstay::cli
