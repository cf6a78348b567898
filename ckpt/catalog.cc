#include "ckpt/catalog.h"

#include <algorithm>
#include <utility>

#include "ckpt/frame.h"
#include "ckpt/names.h"

namespace backstay::ckpt {
namespace {

Entry examine(Store& store, CheckpointId id) {
  try {
    if (!store.contains(folder_of(id), kManifestName)) {
      return {id};
    }
    return {id, read_manifest_head(store, id)};
  } catch (const NewerFormat&) {
    throw;
  } catch (const Error& error) {
    return {id, std::nullopt, error.what()};
  }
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
    if (entry->head && entry->id <= committed.checkpoint && committed.lineage.contains(entry->id) &&
        std::cmp_less(kept.size(), retention.keep)) {
      kept.push_back(entry->id);
    }
  }
  const bool full = std::cmp_equal(kept.size(), retention.keep);
  std::vector<CheckpointId> pruned;
  for (const Entry& entry : entries) {
    const bool leftover = !entry.head && entry.damage.empty();
    const bool outlived = full && entry.id.step <= kept.back().step && entry.id != kept.back();
    if (entry.id < committed.checkpoint && (leftover || outlived) &&
        std::ranges::count(retention.in_use, entry.id) == 0) {
      pruned.push_back(entry.id);
    }
  }
  return pruned;
}

void remove_checkpoint(Store& store, CheckpointId id) {
  store.remove(manifest_key(id));
  for (const std::string& name : store.list(folder_of(id))) {
    if (is_piece_name(name)) {
      store.remove(folder_of(id) + "/" + name);
    }
  }
  store.remove(folder_of(id));
}

std::vector<ManifestHead> prune(Store& store, const ManifestHead& committed,
                                const Retention& retention) {
  std::vector<Entry> entries = list_checkpoints(store);
  for (const CheckpointId id : choose_pruned(entries, committed, retention)) {
    remove_checkpoint(store, id);
    std::erase_if(entries, [&](const Entry& entry) { return entry.id == id; });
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
