#include "runtime/agent/preflight.h"

#include <fcntl.h>
#include <unistd.h>

#include "ckpt/catalog.h"
#include "runtime/agent/local_disk.h"
#include "runtime/report/event_log.h"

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

std::vector<ckpt::ManifestHead> heads_in(const fs::path& folder) {
  ckpt::PosixStore store(folder, ckpt::PosixStore::Access::sequential);
  return ckpt::heads_of(ckpt::list_checkpoints(store));
}

void check_writable(const fs::path& folder) {
  ckpt::PosixStore store(folder, ckpt::PosixStore::Access::sequential);
  const std::string key = fmt::format(".probe-{}-{}", host_name(), getpid());
  try {
    store.put(key, bytes_of("probe"));
  } catch (const Error&) {
    unlink((folder / key).c_str());
    throw;
  }
  store.remove(key);
}

}  // namespace

std::optional<Step> preflight(const AgentOptions& options) {
  const bool inside_job_dir = options.persistent_dir.native().starts_with(options.job_dir.native());
  const char* persistent_flag = inside_job_dir ? "--log-dir" : "--persistent-ckpt-dir";
  const auto stored = blaming(persistent_flag, [&] { return heads_in(options.persistent_dir); });
  if (!stored.empty()) {
    check_resumable(options.spec, stored.back(), options.persistent_dir);
  }
  if (const auto step = finished_at(options.spec, stored)) {
    return step;
  }
  if (!options.local_dir.empty()) {
    blaming("--local-ckpt-dir", [&] {
      for (const fs::path& folder : node_folders(options.local_dir)) {
        const auto heads = heads_in(folder);
        // Older ones are an earlier job's, off this job's line, and will be pruned.
        if (!heads.empty() &&
            (stored.empty() || heads.back().checkpoint > stored.back().checkpoint)) {
          check_resumable(options.spec, heads.back(), folder);
        }
      }
      check_writable(options.local_dir);
    });
  }
  blaming("--log-dir", [&] {
    ckpt::create_folders(options.job_dir);
    open_file(options.job_dir / report::kEventLogName, O_WRONLY | O_CREAT | O_APPEND);
  });
  blaming(persistent_flag, [&] { check_writable(options.persistent_dir); });
  return std::nullopt;
}

}  // namespace backstay::agent
