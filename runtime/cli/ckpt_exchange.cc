#include <algorithm>
#include <filesystem>
#include <set>

#include "base/units.h"
#include "ckpt/exchange.h"
#include "ckpt/open_store.h"
#include "ckpt/whole_tensors.h"
#include "runtime/agent/local_disk.h"
#include "runtime/cli/ckpt_commands.h"
#include "runtime/cli/ckpt_json.h"
#include "runtime/cli/hf_exchange.h"
#include "runtime/cli/progress_bar.h"
#include "runtime/cli/seeding.h"
#include "runtime/coordinator/office.h"
#include "runtime/report/event_log.h"
#include "runtime/train/shard.h"

namespace backstay::cli {
namespace {

constexpr std::string_view kSuffix = ".safetensors";
constexpr std::string_view kIndexSuffix = ".index.json";
constexpr const char* kFileName = "model.safetensors";
constexpr std::uint64_t kLargestIndex = 64 * kMiB;

// A path or URL as its folder's store and a name, which is empty if it is a folder itself.
struct Place {
  explicit Place(const std::string& location) {
    const bool is_folder = ckpt::is_url(location)
                               ? !location.ends_with(kSuffix) && !location.ends_with(kIndexSuffix)
                               : location.ends_with('/') || std::filesystem::is_directory(location);
    const std::filesystem::path path = location;
    name = is_folder ? "" : path.filename();
    const std::string parent = path.has_parent_path() ? path.parent_path() : ".";
    store = ckpt::open_store(is_folder ? location : parent);
  }

  std::unique_ptr<ckpt::Store> store;
  std::string name;
};

// The files that a Hugging Face index lists.
std::vector<std::string> shards_of(ckpt::Store& folder, const std::string& index) try {
  const auto fields = nlohmann::json::parse(folder.get(index, kLargestIndex));
  std::set<std::string> shards;
  for (const std::string shard : fields.at("weight_map")) {
    if (shards.insert(shard).second && !folder.contains("", shard)) {
      throw InputError("{} lists {}, which is not beside it", folder.describe(index), shard);
    }
  }
  return {shards.begin(), shards.end()};
} catch (const nlohmann::json::exception& error) {
  throw InputError("{} is no index of safetensors files: {}", folder.describe(index), error.what());
}

std::vector<std::string> files_of(const Place& source) {
  std::vector<std::string> names = source.store->list("");
  if (!source.name.empty()) {
    if (!std::ranges::binary_search(names, source.name)) {
      throw InputError("there is no file {}", source.store->describe(source.name));
    }
    names = {source.name};
  }
  // macOS leaves hidden files with the same endings.
  std::erase_if(
      names, [&](const std::string& name) { return name != source.name && name.starts_with('.'); });
  const auto index = std::ranges::find_if(names, [](const std::string& name) {
    return name.ends_with(std::string(kSuffix).append(kIndexSuffix));
  });
  if (index != names.end()) {
    names = shards_of(*source.store, *index);
  } else if (source.name.empty()) {
    std::erase_if(names, [](const std::string& name) { return !name.ends_with(kSuffix); });
  }
  if (names.empty()) {
    throw InputError("{} has no {} file", source.store->describe(source.name), kSuffix);
  }
  return names;
}

// A job looks for an import only in its persistent folder, and only before it has a history.
void check_target(const std::string& dir, ckpt::Store& store) {
  if (!ckpt::is_url(dir)) {
    std::error_code missing;
    const std::string name = std::filesystem::canonical(dir, missing).filename();
    const bool is_local = agent::is_node_folder(name) || !agent::node_folders(dir).empty();
    if (is_local || store.contains("", report::kEventLogName)) {
      throw InputError("{} is a job's {} folder: import into <persistent-ckpt-dir>/<job-name>", dir,
                       is_local ? "local" : "log");
    }
  }
  for (const ckpt::Entry& entry : ckpt::list_checkpoints(store)) {
    if (entry.head || !entry.damage.empty()) {
      throw InputError("{} has checkpoints already: import under a new job's name", dir);
    }
  }
  if (coordinator::Office(store).look().epoch > 0) {
    throw InputError("a job has run in {}: import under a new job's name", dir);
  }
}

void announce(const CkptFlags& flags, const char* verb, Step step, std::size_t tensors,
              std::uint64_t bytes, const std::string& to) {
  if (flags.json) {
    print({{"step", step.value}, {"tensors", tensors}, {"bytes", bytes}, {"to", to}});
  } else {
    fmt::print("{} step {} to {}: {}, {}\n", verb, step, to, format_count(tensors, "tensor"),
               format_bytes(bytes));
  }
}

template <class Import>
ExitStatus commit(Import& import, const CkptFlags& flags) {
  const auto store = ckpt::open_store(flags.dir);
  check_target(flags.dir, *store);
  const std::vector<ckpt::LogicalTensor> tensors = import.tensors();
  const std::uint64_t bytes = ckpt::bytes_in(tensors);
  // The record comes first, so that no job trains from scratch after an import that was killed.
  coordinator::Office office(*store);
  const Generation generation = office.begin_import();
  try {
    import.commit_to(*store, generation, ProgressBar("importing", bytes).meter());
  } catch (const Error&) {
    office.cancel_import();
    throw;
  }
  announce(flags, "imported", import.head().checkpoint.step, tensors.size(), bytes, flags.dir);
  return ExitStatus::finished;
}

}  // namespace

ExitStatus run_export(const CkptFlags& flags) {
  OpenCheckpoint checkpoint(find_newest(flags.dir, flags.step));
  if (flags.format == "hf") {
    if (std::error_code absent; std::filesystem::is_regular_file(flags.file, absent)) {
      throw InputError("{} is a file, and a Hugging Face model is a folder", flags.file);
    }
    const train::Architecture model = architecture_of(checkpoint.stored().head()->recipe);
    const auto tensors =
        export_hf(checkpoint.reader(), model, *ckpt::open_store(flags.file), flags.shard_bytes);
    announce(flags, "exported", checkpoint.stored().id.step, tensors.size(),
             ckpt::bytes_in(tensors), flags.file);
    return ExitStatus::finished;
  }
  const Place out(flags.file);
  const std::string name = out.name.empty() ? kFileName : out.name;
  if (out.store->contains("", name)) {
    throw InputError("{} exists: remove it, or give another name", out.store->describe(name));
  }
  std::vector<const ckpt::LogicalTensor*> tensors;
  std::uint64_t bytes = 0;
  for (const auto& [tensor, series] : checkpoint.reader().atlas().tensors()) {
    if (!flags.weights_only || is_weight(tensor)) {
      tensors.push_back(&tensor);
      bytes += ckpt::whole(tensor, 0).bytes();
    }
  }
  try {
    const ckpt::ManifestHead* head = flags.weights_only ? nullptr : checkpoint.stored().head();
    ckpt::export_safetensors(checkpoint.reader(), tensors, head, *out.store->create(name, 0),
                             ProgressBar("exporting", 2 * bytes).meter());
  } catch (const std::exception&) {
    out.store->remove(name);
    throw;
  }
  announce(flags, "exported", checkpoint.stored().id.step, tensors.size(), bytes,
           out.store->describe(name));
  return ExitStatus::finished;
}

ExitStatus run_import(const CkptFlags& flags) {
  const Place source(flags.file);
  const std::vector<std::string> files = files_of(source);
  const bool is_model = source.name.empty() && source.store->contains("", kHfConfigName);
  if (flags.format == "hf" || (flags.format.empty() && is_model)) {
    if (!source.store->contains("", kHfConfigName)) {
      throw InputError("there is no {}", source.store->describe(kHfConfigName));
    }
    HfImport import(*source.store, files);
    return commit(import, flags);
  }
  ckpt::Import import(*source.store, files);
  if (flags.weights_only) {
    import.start_afresh(train::Shard::kMomentPrefixes);
  }
  return commit(import, flags);
}

}  // namespace backstay::cli
