#include <algorithm>

#include "base/units.h"
#include "ckpt/diff.h"
#include "ckpt/repair.h"
#include "ckpt/verify.h"
#include "runtime/cli/ckpt_commands.h"
#include "runtime/cli/ckpt_json.h"
#include "runtime/cli/progress_bar.h"

namespace backstay::cli {
namespace {

using State = StoredCheckpoint::State;

struct Findings {
  std::vector<std::string> problems;
  std::vector<std::string> repaired;
  // A running job removed it before its turn came.
  bool pruned = false;
};

std::vector<ckpt::Store*> other_copies(const std::vector<StoredCheckpoint>& all,
                                       ckpt::CheckpointId id, const ckpt::Store& store) {
  std::vector<ckpt::Store*> others;
  for (const StoredCheckpoint& checkpoint : all) {
    for (const auto& [other, entry] : checkpoint.parts) {
      if (checkpoint.id == id && other.get() != &store) {
        others.push_back(other.get());
      }
    }
  }
  return others;
}

// Repairs from `donors`, if there are any.
Findings check(const StoredCheckpoint& checkpoint, const std::vector<StoredCheckpoint>& donors) {
  Findings findings;
  ProgressBar bar(fmt::format("step {}", checkpoint.id.step),
                  checkpoint.total(&ckpt::ManifestHead::bytes));
  for (const auto& [store, entry] : checkpoint.parts) {
    if (!entry.head && entry.damage.empty()) {
      continue;
    }
    std::optional<ckpt::Claim> claim;
    if (ckpt::is_pruned(*store, checkpoint.id) ||
        ckpt::problem_of([&, &store = store] { claim.emplace(*store, checkpoint.id); })) {
      findings.pruned = true;
      continue;
    }
    std::vector<std::string> problems = ckpt::verify(*store, checkpoint.id, bar.meter());
    if (!problems.empty() && !donors.empty()) {
      std::ranges::move(ckpt::repair(*store, checkpoint.tier == ckpt::Tier::local, checkpoint.id,
                                     other_copies(donors, checkpoint.id, *store)),
                        std::back_inserter(findings.repaired));
      problems = ckpt::verify(*store, checkpoint.id);
    }
    std::ranges::move(problems, std::back_inserter(findings.problems));
  }
  return findings;
}

// A repair changes what the folders show.
State state_after(const Findings& findings, const StoredCheckpoint& checkpoint,
                  const std::string& dir) {
  if (!findings.problems.empty()) {
    return State::damaged;
  }
  if (findings.repaired.empty() && checkpoint.state != State::damaged) {
    return checkpoint.state;
  }
  for (const StoredCheckpoint& now : find_checkpoints(dir, std::nullopt)) {
    if (now.id == checkpoint.id && now.tier == checkpoint.tier) {
      return now.state;
    }
  }
  return State::incomplete;
}

void print_findings(const StoredCheckpoint& checkpoint, std::string_view verdict,
                    const Findings& findings) {
  fmt::print("step {} ({}): {}\n", checkpoint.id.step, name_of(checkpoint.tier), verdict);
  for (const std::string& file : findings.repaired) {
    fmt::print("  repaired {}\n", file);
  }
  for (const std::string& problem : findings.problems) {
    fmt::print("  {}\n", problem);
  }
}

std::vector<StoredCheckpoint> find_donors(const CkptFlags& flags,
                                          std::vector<StoredCheckpoint> here) {
  for (const std::string& dir : flags.repair_from) {
    std::ranges::move(find_checkpoints(dir, std::nullopt), std::back_inserter(here));
  }
  return flags.repair ? here : std::vector<StoredCheckpoint>();
}

std::string describe(const ckpt::Difference& difference) {
  if (difference.left == nullptr || difference.right == nullptr) {
    return difference.left != nullptr ? "only in the first" : "only in the second";
  }
  if (difference.elements == 0) {
    return fmt::format("{} in the first, {} in the second", describe_type(*difference.left),
                       describe_type(*difference.right));
  }
  return fmt::format("{} of {} elements differ, by at most {:.3g}", difference.elements,
                     ckpt::element_count(difference.left->shape), difference.largest);
}

}  // namespace

ExitStatus run_verify(const CkptFlags& flags) {
  const std::vector<StoredCheckpoint> checkpoints = find_checkpoints(flags.dir, flags.step);
  if (checkpoints.empty()) {
    throw_no_checkpoint(flags.dir, flags.step);
  }
  const std::vector<StoredCheckpoint> donors = find_donors(flags, checkpoints);
  Json rows = Json::array();
  bool any_intact = false;
  bool any_problem = false;
  for (const StoredCheckpoint& checkpoint : checkpoints) {
    const Findings findings = check(checkpoint, donors);
    if (findings.pruned) {
      continue;
    }
    const State state = state_after(findings, checkpoint, flags.dir);
    const bool intact = state == State::whole || state == State::abandoned;
    any_intact = any_intact || intact;
    any_problem = any_problem || state == State::damaged;
    rows.emplace_back(identify(checkpoint))
        .update({{"state", name_of(state)},
                 {"ok", intact},
                 {"problems", findings.problems},
                 {"repaired", findings.repaired}});
    if (!flags.json) {
      print_findings(checkpoint, intact ? "ok" : name_of(state), findings);
    }
  }
  if (flags.json) {
    print(rows);
  } else if (any_problem) {
    fmt::print("{} --repair --from DIR, with the job's folder in another tier\n",
               flags.repair ? "No intact copy was found. Try" : "To mend these, add");
  }
  return any_intact && !any_problem ? ExitStatus::finished : ExitStatus::failed;
}

ExitStatus run_diff(const CkptFlags& flags) {
  OpenCheckpoint left(find_newest(flags.dir, flags.step));
  OpenCheckpoint right(
      find_newest(flags.other_dir, flags.other_step ? flags.other_step : flags.step));
  const std::vector<ckpt::Difference> differences =
      ckpt::diff(left.reader(), right.reader(), ProgressBar("comparing", left.bytes()).meter());
  Json rows = Json::array();
  for (const ckpt::Difference& difference : differences) {
    const std::string name = label_of(difference.left ? *difference.left : *difference.right);
    if (!flags.json) {
      fmt::print("{}: {}\n", name, describe(difference));
      continue;
    }
    rows.push_back({{"name", name},
                    {"first", difference.left ? Json(describe_type(*difference.left)) : Json()},
                    {"second", difference.right ? Json(describe_type(*difference.right)) : Json()},
                    {"elements", difference.elements},
                    {"largest", difference.largest}});
  }
  if (flags.json) {
    print({{"first", identify(left.stored())},
           {"second", identify(right.stored())},
           {"differences", std::move(rows)}});
  } else {
    fmt::print("steps {} and {} {}\n", left.stored().id.step, right.stored().id.step,
               differences.empty()
                   ? "have identical tensors"
                   : "differ in " + format_count(std::ssize(differences), "tensor"));
  }
  return differences.empty() ? ExitStatus::finished : ExitStatus::failed;
}

}  // namespace backstay::cli
