#include <algorithm>

#include "base/units.h"
#include "ckpt/digest.h"
#include "runtime/cli/ckpt_commands.h"
#include "runtime/cli/ckpt_json.h"
#include "runtime/cli/progress_bar.h"

namespace backstay::cli {
namespace {

using ckpt::ManifestHead;

Json summarise(const StoredCheckpoint& checkpoint) {
  Json row = identify(checkpoint);
  row.update({{"state", name_of(checkpoint.state)}, {"pinned", checkpoint.pinned()}});
  if (const ManifestHead* head = checkpoint.head()) {
    row.update({{"ranks", head->ranks},
                {"bytes", checkpoint.total(&ManifestHead::stored_bytes)},
                {"time", head->unix_time},
                {"loss", head->loss ? Json(*head->loss) : Json()}});
  }
  return row;
}

void print_table(std::span<const StoredCheckpoint> checkpoints) {
  constexpr auto kRow = "{:>10}  {:<10}  {:>6}  {:>10}  {:>8}  {:>8}  {}{}\n";
  fmt::print(kRow, "STEP", "TIER", "PIECES", "SIZE", "AGE", "LOSS", "STATE", "");
  for (const StoredCheckpoint& checkpoint : checkpoints) {
    std::array<std::string, 4> cells{"-", "-", "-", "-"};
    if (const ManifestHead* head = checkpoint.head()) {
      cells = {std::to_string(head->ranks),
               format_bytes(checkpoint.total(&ManifestHead::stored_bytes)),
               format_duration(Seconds(std::max(0.0, unix_seconds() - head->unix_time))),
               head->loss ? fmt::format("{:.4f}", *head->loss) : "-"};
    }
    fmt::print(kRow, checkpoint.id.step, name_of(checkpoint.tier), cells[0], cells[1], cells[2],
               cells[3], name_of(checkpoint.state), checkpoint.pinned() ? ", pinned" : "");
  }
}

Json show_as_json(OpenCheckpoint& checkpoint) {
  const ckpt::Recipe& recipe = checkpoint.stored().head()->recipe;
  Json out = summarise(checkpoint.stored());
  out.update({{"identity", recipe.identity}, {"settings", recipe.settings}});
  Json& tensors = out["tensors"] = Json::array();
  for (const auto& [tensor, series] : checkpoint.reader().atlas().tensors()) {
    tensors.push_back(
        {{"name", tensor.name}, {"dtype", name_of(tensor.dtype)}, {"shape", tensor.shape}});
    if (tensor.owner) {
      tensors.back()["rank"] = tensor.owner->value;
    }
  }
  return out;
}

// Those of the step asked for, or else of the newest step that has a pin. Damaged ones too.
std::vector<StoredCheckpoint> find_pinned(const CkptFlags& flags) {
  std::vector<StoredCheckpoint> checkpoints = find_checkpoints(flags.dir, flags.step);
  std::erase_if(checkpoints, [](const StoredCheckpoint& each) { return !each.pinned(); });
  if (checkpoints.empty()) {
    throw InputError("{} has no pinned checkpoint{}", flags.dir,
                     flags.step ? fmt::format(" of step {}", *flags.step) : "");
  }
  const Step step = checkpoints.back().id.step;
  std::erase_if(checkpoints, [&](const StoredCheckpoint& each) { return each.id.step != step; });
  return checkpoints;
}

}  // namespace

ExitStatus run_ls(const CkptFlags& flags) {
  const std::vector<StoredCheckpoint> checkpoints = find_checkpoints(flags.dir, flags.step);
  if (flags.json) {
    Json rows = Json::array();
    std::ranges::transform(checkpoints, std::back_inserter(rows), summarise);
    print(rows);
  } else if (checkpoints.empty()) {
    fmt::print("no checkpoints in {}\n", flags.dir);
  } else {
    print_table(checkpoints);
  }
  return ExitStatus::finished;
}

ExitStatus run_show(const CkptFlags& flags) {
  OpenCheckpoint checkpoint(find_newest(flags.dir, flags.step));
  if (flags.json) {
    print(show_as_json(checkpoint));
    return ExitStatus::finished;
  }
  print_table({&checkpoint.stored(), 1});
  const ckpt::Recipe& recipe = checkpoint.stored().head()->recipe;
  for (const auto* flag_values : {&recipe.identity, &recipe.settings}) {
    fmt::print("{}", flag_values->empty() ? "" : "\n");
    for (const auto& [flag, value] : *flag_values) {
      fmt::print("{} {}\n", flag, value);
    }
  }
  const auto& tensors = checkpoint.reader().atlas().tensors();
  fmt::print("\n{}, {}\n", format_count(std::ssize(tensors), "tensor"),
             format_bytes(checkpoint.bytes()));
  for (const auto& [tensor, series] : tensors) {
    fmt::print("{:>10}  {:<22}  {}\n", format_bytes(ckpt::whole(tensor, 0).bytes()),
               describe_type(tensor), label_of(tensor));
  }
  return ExitStatus::finished;
}

ExitStatus run_digest(const CkptFlags& flags) {
  OpenCheckpoint checkpoint(find_newest(flags.dir, flags.step));
  const std::string digest =
      ckpt::digest(checkpoint.reader(), ProgressBar("hashing", checkpoint.bytes()).meter());
  if (flags.json) {
    Json row = identify(checkpoint.stored());
    row["digest"] = digest;
    print(row);
  } else {
    fmt::print("{}\n", digest);
  }
  return ExitStatus::finished;
}

ExitStatus run_pin(const CkptFlags& flags) {
  const std::vector<StoredCheckpoint> checkpoints =
      flags.unpin ? find_pinned(flags) : std::vector{find_newest(flags.dir, flags.step)};
  for (const StoredCheckpoint& checkpoint : checkpoints) {
    for (const auto& [store, entry] : checkpoint.parts) {
      if (entry.head || flags.unpin) {
        ckpt::set_pinned(*store, checkpoint.id, !flags.unpin);
      }
    }
  }
  Json row = identify(checkpoints.back());
  row["pinned"] = !flags.unpin;
  if (flags.json) {
    print(row);
  } else {
    fmt::print("step {} is {}\n", checkpoints.back().id.step,
               flags.unpin ? "no longer pinned" : "pinned: pruning leaves it alone");
  }
  return ExitStatus::finished;
}

}  // namespace backstay::cli
