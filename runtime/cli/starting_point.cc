#include "runtime/cli/starting_point.h"

#include "base/log.h"
#include "ckpt/open_store.h"
#include "runtime/cli/hf_exchange.h"
#include "runtime/cli/seeding.h"
#include "runtime/coordinator/office.h"
#include "runtime/coordinator/waivers.h"

namespace backstay::cli {
namespace {

namespace fs = std::filesystem;

// Starting afresh beside another program's checkpoints would be starting over in silence.
void refuse_foreign_checkpoint(const std::string& dir) {
  const auto has = [&](const char* name) {
    std::error_code ignored;
    return exists(fs::path(dir) / name, ignored);
  };
  if (has("latest_checkpointed_iteration.txt")) {
    throw InputError(
        "--load: {} has Megatron's own checkpoints. Convert one to Hugging Face's format, and "
        "give that to `backstay ckpt import`",
        dir);
  }
  if (has(kHfConfigName)) {
    throw InputError(
        "--load: {0} is a Hugging Face model. Run `backstay ckpt import {0} DIR`, and load DIR",
        dir);
  }
}

// Weights alone hold at any length, and with any number of dropped tokens.
train::FlagValues flags_of_weights(const train::Architecture& architecture) {
  train::FlagValues flags = flags_that_matter(architecture);
  flags.erase("--max-position-embeddings");
  flags.erase("--moe-expert-capacity-factor");
  return flags;
}

}  // namespace

bool is_same_place(const std::string& one, const std::string& other) {
  const auto normal = [](const std::string& place) {
    std::error_code ignored;
    return ((ckpt::is_url(place) ? fs::path(place)
                                 : weakly_canonical(fs::absolute(place), ignored)) /
            "")
        .lexically_normal();
  };
  return !one.empty() && !other.empty() && normal(one) == normal(other);
}

bool has_checkpoint(const std::string& dir) {
  std::error_code ignored;
  return (ckpt::is_url(dir) || fs::is_directory(dir, ignored)) &&
         std::ranges::any_of(find_checkpoints(dir, {}), [](const StoredCheckpoint& each) {
           return each.state != StoredCheckpoint::State::incomplete;
         });
}

StartingPoint::StartingPoint(const agent::AgentOptions& job, const JobFlags& flags,
                             const LoadFlags& load)
    : load_(load) {
  loads_own_ = std::ranges::any_of(
      std::array<std::string, 3>{job.persistent_dir, job.job_dir, flags.persistent_dir},
      std::bind_front(is_same_place, load.dir));
  if (!load.pretrained_dir.empty() && (load.dir.empty() || loads_own_)) {
    load_.dir = load.pretrained_dir;
    load_.finetune = true;
    loads_own_ = is_same_place(load_.dir, job.persistent_dir);
  }
  if (load_.dir.empty() && (load.finetune || load.step)) {
    throw InputError("{} needs --load", load.finetune ? "--finetune" : "--ckpt-step");
  }
  // A job with a defaulted name takes nothing from what another command left under that name.
  if (load_.dir.empty() && job.spec.name_is_default) {
    return;
  }
  look_at_own_folder(job);
  if (!load_.dir.empty() && !has_history_) {
    find_source();
  }
  if (loads_own_ && !source_ && load_.finetune && !began_with_import_) {
    throw InputError(
        "--finetune starts a new job from another's weights: give --load and --save different "
        "folders");
  }
  if (loads_own_ && !source_ && load.step) {
    throw InputError(
        "--ckpt-step is for another job's folder. `backstay rollback` takes this one back");
  }
}

void StartingPoint::look_at_own_folder(const agent::AgentOptions& job) try {
  const auto store = ckpt::open_store(job.persistent_dir, job.storage_timeout);
  has_history_ = has_history(*store);
  began_with_import_ = coordinator::Office(*store).imported() > Generation(0);
  if (const auto heads = ckpt::heads_of(ckpt::list_checkpoints(*store)); !heads.empty()) {
    has_history_ = true;
    head_ = heads.back();
  }
} catch (const InputError&) {
  throw;
} catch (const Error& error) {
  // The launch's own check of the folder says which flag is at fault, but comes too late to seed.
  if (!load_.dir.empty()) {
    throw InputError("{}", error.what());
  }
}

void StartingPoint::find_source() try {
  if (has_checkpoint(load_.dir)) {
    source_ = find_newest(load_.dir, load_.step ? std::optional(Step(*load_.step)) : std::nullopt);
    head_ = *source_->head();
    return;
  }
  refuse_foreign_checkpoint(load_.dir);
  if (!loads_own_) {
    throw InputError(
        "--load: {} has no checkpoint. A job starts afresh only if --load is its own --save folder",
        load_.dir);
  }
} catch (const InputError&) {
  throw;
} catch (const Error& error) {
  throw InputError("--load: {}. --ckpt-step chooses a checkpoint", error.what());
}

void StartingPoint::bequeath(train::TrainOptions& training) const {
  if (head_) {
    training.inherited = head_->recipe.identity;
    training.inherited.insert(head_->recipe.settings.begin(), head_->recipe.settings.end());
  }
  if (source_ && load_.finetune) {
    training.inherited.erase("--global-batch-size");
  }
}

void StartingPoint::bind(agent::AgentOptions& job) const {
  coordinator::JobSpec& spec = job.spec;
  spec.name_is_default = spec.name_is_default && !loads_own_;
  if (spec.name_is_default && !load_.dir.empty()) {
    spec.recipe.settings["--load"] = load_.dir;
  }
  if (load_.allow_model_change) {
    spec.recipe.settings[coordinator::kAllowModelChange] = "true";
  }
  if (load_.allow_data_change) {
    spec.recipe.settings[coordinator::kAllowDataChange] = "true";
  }
  if (!head_) {
    return;
  }
  const std::string place = source_ ? load_.dir : job.persistent_dir.native();
  const ckpt::Recipe& recipe = head_->recipe;
  const train::Architecture model = architecture_of(spec.recipe);
  if (!takes_only_weights()) {
    coordinator::check_identity(recipe, spec.recipe, place);
  } else if (describes_model(recipe) && !load_.allow_model_change) {
    coordinator::check_identity({flags_of_weights(architecture_of(recipe))},
                                {flags_of_weights(model)}, place);
  }
  if (source_ || load_.allow_model_change) {
    const StoredCheckpoint stored = source_ ? *source_ : find_newest(place, head_->checkpoint.step);
    require_weights_of(model, OpenCheckpoint(stored).reader().atlas(), place);
  }
}

bool StartingPoint::takes_only_weights() const {
  return (source_ && load_.finetune) || coordinator::is_import(*head_);
}

void StartingPoint::seed(const agent::AgentOptions& job) const {
  if (source_) {
    log_note(fmt::format("starting from {}step {} of {}",
                         takes_only_weights() ? "the weights of " : "", source_->id.step,
                         load_.dir));
    cli::seed(*ckpt::open_store(job.persistent_dir, job.storage_timeout), *source_, job.spec.recipe,
              takes_only_weights());
  } else if (!load_.dir.empty() && has_history_ && !loads_own_) {
    log_note(fmt::format("this job has checkpoints of its own, so it doesn't load {}", load_.dir));
  } else if (loads_own_ && !has_history_) {
    log_note(fmt::format("{} has no checkpoint yet, so the job starts afresh", load_.dir));
  }
}

}  // namespace backstay::cli
