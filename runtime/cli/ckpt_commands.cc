#include "runtime/cli/ckpt_commands.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/clock.h"
#include "base/units.h"
#include "ckpt/digest.h"
#include "ckpt/verify.h"
#include "runtime/cli/checkpoint_dir.h"

namespace backstay::cli {
namespace {

using Json = nlohmann::ordered_json;
using State = StoredCheckpoint::State;

std::vector<StoredCheckpoint> find(const CkptFlags& flags) {
  return find_checkpoints(flags.dir, flags.step ? std::optional(Step(*flags.step)) : std::nullopt);
}

[[noreturn]] void throw_none(const CkptFlags& flags) {
  throw InputError(
      "{} has no committed checkpoint{}. Give <persistent-ckpt-dir>/<job-name>, or "
      "the same under the local folder",
      flags.dir, flags.step ? fmt::format(" of step {}", *flags.step) : "");
}

void print(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

Json identify(const StoredCheckpoint& checkpoint) {
  return {{"step", checkpoint.id.step.value},
          {"generation", checkpoint.id.generation.value},
          {"tier", name_of(checkpoint.tier)}};
}

std::uint64_t stored_bytes(const StoredCheckpoint& checkpoint) {
  std::uint64_t bytes = 0;
  for (const auto& [store, entry] : checkpoint.parts) {
    bytes += entry.head ? entry.head->stored_bytes : 0;
  }
  return bytes;
}

std::vector<std::string> problems_of(const StoredCheckpoint& checkpoint) {
  std::vector<std::string> problems;
  for (const auto& [store, entry] : checkpoint.parts) {
    if (entry.head || !entry.damage.empty()) {
      std::ranges::move(ckpt::verify(*store, checkpoint.id), std::back_inserter(problems));
    }
  }
  return problems;
}

}  // namespace

ExitStatus run_ls(const CkptFlags& flags) {
  Json rows = Json::array();
  std::string table = fmt::format("{:>10}  {:<10}  {:>5}  {:>10}  {:>8}  {}\n", "STEP", "TIER",
                                  "RANKS", "SIZE", "AGE", "STATE");
  for (const StoredCheckpoint& checkpoint : find(flags)) {
    const ckpt::ManifestHead* head = checkpoint.head();
    Json& row = rows.emplace_back(identify(checkpoint));
    row["state"] = name_of(checkpoint.state);
    std::array<std::string, 3> cells{"-", "-", "-"};
    if (head != nullptr) {
      row.update(
          {{"ranks", head->ranks}, {"bytes", stored_bytes(checkpoint)}, {"time", head->unix_time}});
      cells = {std::to_string(head->ranks), format_bytes(stored_bytes(checkpoint)),
               format_duration(Seconds(std::max(0.0, unix_seconds() - head->unix_time)))};
    }
    table += fmt::format("{:>10}  {:<10}  {:>5}  {:>10}  {:>8}  {}\n", checkpoint.id.step,
                         name_of(checkpoint.tier), cells[0], cells[1], cells[2],
                         name_of(checkpoint.state));
  }
  if (flags.json) {
    print(rows);
  } else {
    fmt::print("{}", rows.empty() ? fmt::format("no checkpoints in {}\n", flags.dir) : table);
  }
  return ExitStatus::finished;
}

ExitStatus run_verify(const CkptFlags& flags) {
  Json rows = Json::array();
  bool any_intact = false;
  bool any_problem = false;
  for (const StoredCheckpoint& checkpoint : find(flags)) {
    const std::vector<std::string> problems = problems_of(checkpoint);
    const bool intact = problems.empty() && checkpoint.state != State::incomplete;
    const auto state = problems.empty() ? checkpoint.state : State::damaged;
    any_intact = any_intact || intact;
    any_problem = any_problem || !problems.empty();
    rows.emplace_back(identify(checkpoint))
        .update({{"state", name_of(state)}, {"ok", intact}, {"problems", problems}});
    if (!flags.json) {
      fmt::print("step {} ({}): {}\n", checkpoint.id.step, name_of(checkpoint.tier),
                 intact ? "ok" : name_of(state));
      for (const std::string& problem : problems) {
        fmt::print("  {}\n", problem);
      }
    }
  }
  if (rows.empty()) {
    throw_none(flags);
  }
  if (flags.json) {
    print(rows);
  }
  return any_intact && !any_problem ? ExitStatus::finished : ExitStatus::failed;
}

ExitStatus run_digest(const CkptFlags& flags) {
  std::vector<StoredCheckpoint> checkpoints = find(flags);
  std::erase_if(checkpoints, [&](const StoredCheckpoint& each) {
    return each.state == State::incomplete || (each.state == State::abandoned && !flags.step);
  });
  if (checkpoints.empty()) {
    throw_none(flags);
  }
  const StoredCheckpoint& newest = checkpoints.back();
  // An older checkpoint's digest must not pass for the newest's.
  if (newest.state == State::damaged) {
    throw Error("{}. Choose an older checkpoint with --step", problems_of(newest).at(0));
  }
  const std::string digest = ckpt::digest(*newest.open());
  if (flags.json) {
    Json row = identify(newest);
    row["digest"] = digest;
    print(row);
  } else {
    fmt::print("{}\n", digest);
  }
  return ExitStatus::finished;
}

}  // namespace backstay::cli
