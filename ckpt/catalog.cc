#include "ckpt/catalog.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/clock.h"
#include "ckpt/claim.h"
#include "ckpt/frame.h"
#include "ckpt/names.h"
#include "ckpt/piece_file.h"

namespace backstay::ckpt {
namespace {

// What one listing of a checkpoint's folder shows.
struct Folder {
  Folder(Store& store, CheckpointId id) {
    for (const std::string& name : store.list(folder_of(id))) {
      const auto expiry = claim_expiry(name);
      const auto rank = parse_piece_name(name);
      has_manifest = has_manifest || name == kManifestName;
      pinned = pinned || name == kPinName;
      claimed = claimed || expiry > unix_seconds();
      if (rank) {
        ranks.insert(*rank);
      }
      if (rank || expiry) {
        disposable.push_back(folder_of(id) + "/" + name);
      }
    }
  }

  bool held() const { return pinned || claimed; }

  bool has_manifest = false;
  bool pinned = false;
  bool claimed = false;
  std::set<Rank> ranks;
  std::vector<std::string> disposable;
};

Entry examine(Store& store, CheckpointId id) {
  const Folder folder(store, id);
  Entry entry{.id = id, .pinned = folder.pinned, .claimed = folder.claimed};
  try {
    if (folder.has_manifest) {
      entry.head = read_manifest_head(store, id);
      entry.lacks_pieces = !std::ranges::includes(folder.ranks, entry.head->ranks_here);
    }
  } catch (const NewerFormat&) {
    throw;
  } catch (const Error& error) {
    entry.damage = error.what();
  }
  return entry;
}

bool is_good(const Entry& entry) {
  return entry.head && !entry.lacks_pieces;
}

// One that can't be read just now may be the milestone, so it stays along with the next.
std::set<CheckpointId> milestones(const std::vector<Entry>& entries, const Lineage& line,
                                  std::int64_t every) {
  std::set<CheckpointId> ids;
  std::int64_t reached = 0;
  for (const Entry& entry : entries) {
    if (every > 0 && line.contains(entry.id) && entry.id.step.value / every > reached &&
        (entry.head || !entry.damage.empty())) {
      ids.insert(entry.id);
      reached = is_good(entry) ? entry.id.step.value / every : reached;
    }
  }
  return ids;
}

}  // namespace

std::vector<Entry> list_checkpoints(Store& store) {
  std::vector<Entry> entries;
  for (const std::string& name : store.list("")) {
    if (const auto id = parse_folder(name)) {
      entries.push_back(examine(store, *id));
    }
  }
  std::ranges::sort(entries, {}, &Entry::id);
  return entries;
}

std::vector<CheckpointId> choose_pruned(const std::vector<Entry>& entries,
                                        const ManifestHead& committed, const Retention& retention) {
  std::vector<CheckpointId> kept;
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    if (is_good(*entry) && entry->id <= committed.checkpoint &&
        committed.lineage.contains(entry->id) && std::cmp_less(kept.size(), retention.keep)) {
      kept.push_back(entry->id);
    }
  }
  const bool full = std::cmp_equal(kept.size(), retention.keep);
  auto spared = milestones(entries, committed.lineage, retention.keep_every);
  spared.insert(retention.in_use.begin(), retention.in_use.end());
  std::vector<CheckpointId> pruned;
  for (const Entry& entry : entries) {
    const bool leftover = !entry.head && entry.damage.empty();
    const bool outlived = full && entry.id.step <= kept.back().step && entry.id != kept.back();
    if (entry.id < committed.checkpoint && (leftover || outlived) && !entry.pinned &&
        !entry.claimed && !spared.contains(entry.id)) {
      pruned.push_back(entry.id);
    }
  }
  return pruned;
}

// Whoever pins or claims writes a file and then looks for the manifest. This removes the manifest
// and then looks for their files. So at least one of the two sees the other.
bool remove_checkpoint(Store& store, CheckpointId id) {
  Folder folder(store, id);
  if (folder.has_manifest && !folder.held()) {
    const std::string manifest = store.get(manifest_key(id), kLargestManifest);
    store.remove(manifest_key(id));
    // Or a power cut could bring it back without its pieces.
    store.sync(folder_of(id));
    folder = Folder(store, id);
    if (folder.held() && !folder.has_manifest) {
      store.put(manifest_key(id), bytes_of(manifest));
    }
  }
  if (folder.held() || folder.has_manifest) {
    return false;
  }
  for (const std::string& key : folder.disposable) {
    store.remove(key);
  }
  store.remove(folder_of(id) + "/");
  return true;
}

void set_pinned(Store& store, CheckpointId id, bool pinned) {
  const std::string key = folder_of(id) + "/" + kPinName;
  if (!pinned) {
    store.remove(key);
    return;
  }
  if (!store.contains(folder_of(id), kPinName)) {
    store.put(key, {});
  }
  try {
    require_unpruned(store, id);
  } catch (const Error&) {
    store.remove(key);
    throw;
  }
}

std::vector<ManifestHead> prune(Store& store, const ManifestHead& committed,
                                const Retention& retention) {
  std::vector<Entry> entries = list_checkpoints(store);
  const std::vector<CheckpointId> pruned = choose_pruned(entries, committed, retention);
  if (retention.keep == 1 && !pruned.empty()) {
    // There will be nothing to fall back to, so each piece must be seen to have arrived in full.
    for (const Rank rank : read_manifest_head(store, committed.checkpoint).ranks_here) {
      open_piece(store, committed.checkpoint, rank);
    }
  }
  // One that can't be removed must not shield the rest.
  std::exception_ptr failure;
  for (const CheckpointId id : pruned) {
    try {
      if (remove_checkpoint(store, id)) {
        std::erase_if(entries, [&](const Entry& entry) { return entry.id == id; });
      }
    } catch (const Error&) {
      failure = std::current_exception();
    }
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
  return heads_of(entries);
}

std::vector<ManifestHead> heads_of(const std::vector<Entry>& entries) {
  std::vector<ManifestHead> heads;
  for (const Entry& entry : entries) {
    if (entry.head) {
      heads.push_back(*entry.head);
    }
  }
  return heads;
}

}  // namespace backstay::ckpt
