#include "ckpt/catalog.h"

#include <algorithm>
#include <map>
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
      has_receipt = has_receipt || name == kReceiptName;
      pinned = pinned || name == kPinName;
      claimed = claimed || expiry > unix_seconds();
      if (rank) {
        ranks.insert(*rank);
      }
      if (rank || expiry || parse_draft_name(name)) {
        disposable.push_back(folder_of(id) + "/" + name);
      }
    }
  }

  bool held() const { return pinned || claimed; }
  bool described() const { return has_manifest || has_receipt; }

  bool has_manifest = false;
  bool has_receipt = false;
  bool pinned = false;
  bool claimed = false;
  std::set<Rank> ranks;
  std::vector<std::string> disposable;
};

Entry examine(Store& store, CheckpointId id) {
  const Folder folder(store, id);
  Entry entry{.id = id,
              .pinned = folder.pinned,
              .claimed = folder.claimed,
              .has_receipt = folder.has_receipt};
  try {
    if (folder.described()) {
      entry.head = read_manifest_head(store, id);
      entry.lacks_pieces = !std::ranges::includes(folder.ranks, entry.head->ranks_here);
    }
  } catch (const NewerFormat&) {
    throw;
  } catch (const CutShort& error) {
    // Nobody is told of a commit before its receipt is durable.
    entry.damage = folder.has_receipt ? error.what() : "";
  } catch (const Error& error) {
    entry.damage = error.what();
  }
  return !entry.damage.empty() && is_pruned(store, id) ? Entry{id} : entry;
}

std::vector<CheckpointId> list_ids(Store& store) {
  std::vector<CheckpointId> ids;
  for (const std::string& name : store.list("")) {
    if (const auto id = parse_folder(name)) {
      ids.push_back(*id);
    }
  }
  std::ranges::sort(ids);
  return ids;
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

// Whoever pins or claims writes a file and then looks for the manifest or the receipt. This removes
// those two and then looks for their files. So at least one of the two sees the other.
Folder uncommit(Store& store, CheckpointId id) {
  // By name, which puts the manifest back before its receipt.
  std::map<std::string, std::string> files;
  for (const std::string& key : {receipt_key(id), manifest_key(id)}) {
    try {
      files[key] = store.get(key, kLargestManifest);
    } catch (const Error&) {
      // What is missing or can't be read is not worth putting back.
    }
    store.remove(key);
    // Or a power cut could bring it back without what goes next.
    store.sync(folder_of(id));
  }
  Folder folder(store, id);
  if (folder.held() && !folder.described()) {
    for (const auto& [key, bytes] : files) {
      store.put(key, bytes_of(bytes));
    }
  }
  return folder;
}

// Keeps the first Error in `problem`. Returns whether there was none this time.
bool attempt(std::string& problem, const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    problem = problem.empty() ? error.what() : problem;
    return false;
  }
}

// Each piece must be seen to have arrived in full when there will be nothing to fall back to.
void check_arrival(Store& store, CheckpointId id) {
  for (const Rank rank : read_manifest_head(store, id).ranks_here) {
    open_piece(store, id, rank);
  }
}

}  // namespace

std::vector<Entry> list_checkpoints(Store& store) {
  std::vector<Entry> entries;
  for (const CheckpointId id : list_ids(store)) {
    entries.push_back(examine(store, id));
  }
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

bool remove_checkpoint(Store& store, CheckpointId id) {
  if (store.is_link(folder_of(id))) {
    return false;
  }
  Folder folder(store, id);
  if (folder.described() && !folder.held()) {
    folder = uncommit(store, id);
  }
  if (folder.held() || folder.described()) {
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

Pruning prune(Store& store, const ManifestHead& committed, const Retention& retention,
              const std::vector<ManifestHead>& known) {
  Pruning result;
  std::vector<CheckpointId> ids;
  if (!attempt(result.problem, [&] { ids = list_ids(store); })) {
    return {known, result.problem};
  }
  std::vector<Entry> entries;
  for (const CheckpointId id : ids) {
    if (!attempt(result.problem, [&] { entries.push_back(examine(store, id)); })) {
      // It may be pinned, or of a newer format.
      entries.push_back({.id = id, .damage = result.problem, .pinned = true});
    }
  }
  std::vector<CheckpointId> pruned = choose_pruned(entries, committed, retention);
  if (retention.keep == 1 && !pruned.empty() &&
      !attempt(result.problem, [&] { check_arrival(store, committed.checkpoint); })) {
    pruned.clear();
  }
  const auto kept_for_good = milestones(entries, committed.lineage, retention.keep_every);
  for (const Entry& entry : entries) {
    // So that it stays under whatever flags the job has later.
    if (is_good(entry) && !entry.pinned && kept_for_good.contains(entry.id)) {
      attempt(result.problem, [&] { set_pinned(store, entry.id, true); });
    }
    bool removed = false;
    if (std::ranges::binary_search(pruned, entry.id)) {
      attempt(result.problem, [&] { removed = remove_checkpoint(store, entry.id); });
    }
    const auto before = std::ranges::find(known, entry.id, &ManifestHead::checkpoint);
    if (!removed && (entry.head || (!entry.damage.empty() && before != known.end()))) {
      result.kept.push_back(entry.head ? *entry.head : *before);
    }
  }
  return result;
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
