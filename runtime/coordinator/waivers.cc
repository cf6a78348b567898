#include "runtime/coordinator/waivers.h"

#include <set>

#include "base/error.h"
#include "runtime/coordinator/job_spec.h"

namespace backstay::coordinator {
namespace {

using Flags = std::map<std::string, std::string>;

// Those that decide which tokens a step has.
bool is_about_data(const Flags::value_type& flag) {
  static const std::set<std::string> names{"--data-path", "--seed", "--global-batch-size",
                                           "--seq-length", "--max-position-embeddings"};
  return names.contains(flag.first);
}

Flags data_of(const ckpt::Recipe& recipe) {
  Flags flags = recipe.identity;
  std::erase_if(flags, std::not_fn(is_about_data));
  return flags;
}

Flags model_of(const ckpt::Recipe& recipe) {
  Flags flags = recipe.identity;
  std::erase_if(flags, is_about_data);
  // Recipes have these as settings, though they change what the weights mean.
  for (const char* name :
       {"--norm-epsilon", "--rotary-base", "--use-rope-scaling", "--rope-scaling-factor"}) {
    if (const auto found = recipe.settings.find(name); found != recipe.settings.end()) {
      flags.insert(*found);
    }
  }
  return flags;
}

}  // namespace

bool is_import(const ckpt::ManifestHead& head) {
  const ckpt::Recipe& recipe = head.recipe;
  return recipe.identity.empty() && !recipe.settings.contains(kScriptSetting) &&
         (recipe.settings.empty() || head.checkpoint.step == Step(0));
}

void check_identity(const ckpt::Recipe& stored, const ckpt::Recipe& job, const std::string& place) {
  const std::string model = describe_differences(model_of(stored), model_of(job));
  if (!model.empty() && !job.settings.contains(kAllowModelChange)) {
    throw InputError(
        "the checkpoint in {} is of another model: {}. Give this job another --job-name or --save "
        "or, if the tensors keep their shapes, go on with {}",
        place, model, kAllowModelChange);
  }
  const std::string data = describe_differences(data_of(stored), data_of(job));
  if (!data.empty() && !job.settings.contains(kAllowDataChange)) {
    throw InputError(
        "the checkpoint in {} is of another data set or sample order: {}. Give this job another "
        "--job-name or --save, or go on with {}",
        place, data, kAllowDataChange);
  }
}

}  // namespace backstay::coordinator
