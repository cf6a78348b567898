#include "runtime/agent/local_disk.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "runtime/coordinator/interval.h"

namespace backstay::agent {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kNodePrefix = "node-";
constexpr const char* kOwnerName = "owner";
// The newest, and one to fall back to if that turns out damaged.
constexpr int kCheckpointsKept = 2;

}  // namespace

fs::path node_folder(const fs::path& dir, std::int64_t number) {
  return dir / fmt::format("{}{}", kNodePrefix, number);
}

bool is_node_folder(const std::string& name) {
  return name.starts_with(kNodePrefix) && coordinator::parse_count(name.substr(kNodePrefix.size()));
}

std::vector<fs::path> node_folders(const fs::path& dir) {
  std::vector<fs::path> folders;
  for (const std::string& name : ckpt::PosixStore(dir, ckpt::PosixStore::Access::direct).list("")) {
    if (std::error_code ignored; is_node_folder(name) && is_directory(dir / name, ignored)) {
      folders.push_back(dir / name);
    }
  }
  return folders;
}

LocalDisk::LocalDisk(const fs::path& dir, std::optional<int> host, std::optional<Node> node,
                     const std::string& owner, const Sabotage& sabotage)
    : folder_(claim(dir, host, node)),
      store_(sabotage.expose(
          std::make_unique<ckpt::PosixStore>(folder_, ckpt::PosixStore::Access::direct),
          ckpt::Tier::local)) {
  const std::vector<ckpt::Entry> entries = ckpt::list_checkpoints(*store_);
  for (const ckpt::Entry& entry : entries) {
    if (!entry.damage.empty()) {
      log_warning(entry.damage);
    }
  }
  heads_ = ckpt::heads_of(entries);
  sign(owner);
}

// Two jobs can have one name and one local folder, and only their persistent folders differ.
void LocalDisk::sign(const std::string& owner) {
  const std::string signature = owner + "\n";
  const std::string found = store_->contains("", kOwnerName) ? store_->get(kOwnerName, kMiB) : "";
  if (found == signature) {
    return;
  }
  if (!heads_.empty() && found.ends_with('\n')) {
    throw InputError(
        "{} has checkpoints of the job that is in {}. Use another --job-name or --local-ckpt-dir; "
        "if this is that job, moved, remove {}",
        folder_.native(), found.substr(0, found.size() - 1), store_->describe(kOwnerName));
  }
  store_->put(kOwnerName, bytes_of(signature));
}

fs::path LocalDisk::claim(const fs::path& dir, std::optional<int> host, std::optional<Node> node) {
  if (host) {
    if (!try_lock(node_folder(dir, *host))) {
      throw InputError("{} is in use by a running job", node_folder(dir, *host).native());
    }
    return node_folder(dir, *host);
  }
  std::int64_t number = node.value_or(Node(0)).value;
  std::vector<fs::path> folders = node_folders(dir);
  std::ranges::stable_partition(folders,
                                [&](const auto& each) { return each == node_folder(dir, number); });
  for (const fs::path& folder : folders) {
    if (try_lock(folder)) {
      return folder;
    }
  }
  while (!try_lock(node_folder(dir, number))) {
    ++number;
  }
  return node_folder(dir, number);
}

bool LocalDisk::try_lock(const fs::path& folder) {
  ckpt::create_folders(folder);
  lock_ = open_file(folder, O_RDONLY | O_DIRECTORY);
  return flock(lock_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

std::vector<ckpt::ManifestHead> LocalDisk::heads() const {
  const std::scoped_lock lock(mutex_);
  return heads_;
}

bool LocalDisk::has(ckpt::CheckpointId id) const {
  return head_of(id).has_value();
}

std::optional<ckpt::ManifestHead> LocalDisk::head_of(ckpt::CheckpointId id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(heads_, id, &ckpt::ManifestHead::checkpoint);
  return found == heads_.end() ? std::nullopt : std::optional(*found);
}

void LocalDisk::commit(const ckpt::ManifestHead& head, std::vector<ckpt::PieceRecord> pieces) {
  ckpt::ManifestHead written = ckpt::write_manifest(*store_, head, std::move(pieces));
  const std::scoped_lock lock(mutex_);
  heads_.push_back(std::move(written));
}

void LocalDisk::prune(ckpt::CheckpointId committed, std::vector<ckpt::CheckpointId> in_use) {
  if (const auto head = head_of(committed)) {
    auto pruning = ckpt::prune(*store_, *head, {kCheckpointsKept, std::move(in_use)}, heads());
    const std::scoped_lock lock(mutex_);
    heads_ = std::move(pruning.kept);
    if (!pruning.problem.empty()) {
      throw Error("{}", pruning.problem);
    }
  }
}

void LocalDisk::wipe() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

}  // namespace backstay::agent
