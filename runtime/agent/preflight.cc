#include "runtime/agent/preflight.h"

#include <unistd.h>

#include "ckpt/catalog.h"
#include "ckpt/open_store.h"
#include "runtime/agent/job_folder.h"
#include "runtime/agent/local_disk.h"
#include "runtime/coordinator/office.h"

namespace backstay::agent {
namespace {

namespace fs = std::filesystem;

// Runs `check`, and blames `flag` for any failure.
template <class Check>
auto blaming(const char* flag, Check check) {
  try {
    return check();
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    throw InputError("{}: {}", flag, error.what());
  }
}

std::vector<ckpt::Entry> entries_in(const fs::path& folder, const AgentOptions& options) {
  return ckpt::list_checkpoints(*ckpt::open_store(folder, options.storage_timeout));
}

}  // namespace

void check_writable(const fs::path& folder, const AgentOptions& options) {
  const auto store = ckpt::open_store(folder, options.storage_timeout);
  const std::string key = fmt::format(".probe-{}-{}-{}", host_name(), getpid(), unix_seconds());
  store->create_exclusively(key, bytes_of("first"));
  const bool exclusive = !store->create_exclusively(key, bytes_of("second"));
  store->remove(key);
  if (!exclusive && options.spec.nodes + options.spec.spares > 1) {
    throw Error("{} lets two writers create one file, so nodes can't elect a coordinator there",
                folder.native());
  }
}

std::optional<Step> preflight(const AgentOptions& options) {
  const bool inside_job_dir = options.persistent_dir.native().starts_with(options.job_dir.native());
  const char* persistent_flag = inside_job_dir ? "--log-dir" : "--persistent-ckpt-dir";
  const auto entries =
      blaming(persistent_flag, [&] { return entries_in(options.persistent_dir, options); });
  const auto stored = ckpt::heads_of(entries);
  if (!stored.empty()) {
    check_resumable(options.spec, stored.back(), options.persistent_dir);
  }
  const auto history = blaming(persistent_flag, [&] {
    return coordinator::Office(*ckpt::open_store(options.persistent_dir, options.storage_timeout))
        .history();
  });
  if (const auto step = finished_at(options.spec, entries, history)) {
    return step;
  }
  if (!options.local_dir.empty()) {
    blaming("--local-ckpt-dir", [&] {
      for (const fs::path& folder : node_folders(options.local_dir)) {
        const auto heads = ckpt::heads_of(entries_in(folder, options));
        // Older ones are an earlier job's, off this job's line, and will be pruned.
        if (!heads.empty() &&
            (stored.empty() || heads.back().checkpoint > stored.back().checkpoint)) {
          check_resumable(options.spec, heads.back(), folder);
        }
      }
      check_writable(options.local_dir, options);
    });
  }
  blaming("--log-dir", [&] { prepare_job_folder(options); });
  blaming(persistent_flag, [&] { check_writable(options.persistent_dir, options); });
  return std::nullopt;
}

}  // namespace backstay::agent
