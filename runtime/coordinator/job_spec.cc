#include "runtime/coordinator/job_spec.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "runtime/coordinator/waivers.h"

namespace backstay::coordinator {

int JobSpec::size_for(int agents) const {
  if (agents < fewest_nodes()) {
    return 0;
  }
  return sizes.empty() ? nodes : *std::prev(std::ranges::upper_bound(sizes, agents));
}

std::map<std::string, std::string> terms_of(const JobSpec& spec) {
  std::map<std::string, std::string> terms = spec.recipe.identity;
  // Each node may give a script its own arguments.
  if (!spec.runs_script()) {
    terms.insert(spec.recipe.settings.begin(), spec.recipe.settings.end());
  }
  terms["--rdzv-id"] = spec.launch_id;
  terms["--nnodes"] = spec.sizes.empty()
                          ? std::to_string(spec.nodes)
                          : fmt::format("{}:{}", spec.fewest_nodes(), spec.most_nodes());
  terms["--nproc-per-node"] = std::to_string(spec.ranks_per_node);
  terms["--max-steps"] = std::to_string(spec.last_step.value);
  terms["the local tier"] = spec.interval(ckpt::Tier::local).on() ? "on" : "off";
  terms["the memory tier"] = spec.interval(ckpt::Tier::memory).on() ? "on" : "off";
  return terms;
}

bool is_of_another_launch(const JobSpec& spec, const proto::Join& join) {
  const auto id = join.terms().find("--rdzv-id");
  return id == join.terms().end() || id->second != spec.launch_id;
}

std::string describe_differences(const std::map<std::string, std::string>& there,
                                 const std::map<std::string, std::string>& here) {
  const auto value = [](const auto& flags, const std::string& name) {
    const auto found = flags.find(name);
    return found == flags.end() || found->second.empty() ? "unset" : found->second;
  };
  std::map<std::string, std::string> all = there;
  all.insert(here.begin(), here.end());
  std::vector<std::string> differences;
  for (const auto& [name, unused] : all) {
    if (value(there, name) != value(here, name)) {
      differences.push_back(
          fmt::format("{} is {} there and {} here", name, value(there, name), value(here, name)));
    }
  }
  return fmt::format("{}", fmt::join(differences, "; "));
}

void check_resumable(const JobSpec& spec, const ckpt::ManifestHead& head,
                     const std::string& place) {
  // Its tensors' names and shapes are checked as they load.
  if (is_import(head)) {
    return;
  }
  check_identity(head.recipe, spec.recipe, place);
  const auto without_waivers = [](std::map<std::string, std::string> settings) {
    settings.erase(kAllowModelChange);
    settings.erase(kAllowDataChange);
    return settings;
  };
  const std::string settings = describe_differences(without_waivers(head.recipe.settings),
                                                    without_waivers(spec.recipe.settings));
  if (!settings.empty() && spec.name_is_default) {
    throw InputError(
        "the checkpoint in {} is from another command: {}. Give this job another --job-name, or "
        "--job-name {} to resume that one with the new settings",
        place, settings, spec.name);
  }
}

std::optional<Step> finished_at(const JobSpec& spec, const std::vector<ckpt::Entry>& stored,
                                const History& history) {
  const auto newest = std::find_if(stored.rbegin(), stored.rend(), [&](const ckpt::Entry& entry) {
    return entry.head && history.latest(entry.head->lineage).contains(entry.id);
  });
  if (newest == stored.rend() || newest->lacks_pieces || newest->id.step < spec.last_step) {
    return std::nullopt;
  }
  return newest->id.step;
}

}  // namespace backstay::coordinator
