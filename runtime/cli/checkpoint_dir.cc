#include "runtime/cli/checkpoint_dir.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "ckpt/copies.h"
#include "runtime/agent/local_disk.h"
#include "runtime/cli/job_folders.h"

namespace backstay::cli {
namespace {

namespace fs = std::filesystem;

using State = StoredCheckpoint::State;
using Found = std::map<std::pair<ckpt::CheckpointId, ckpt::Tier>, StoredCheckpoint>;

void collect(const fs::path& folder, ckpt::Tier tier, Found& found) {
  const auto store =
      std::make_shared<ckpt::PosixStore>(folder, ckpt::PosixStore::Access::sequential);
  for (ckpt::Entry& entry : ckpt::list_checkpoints(*store)) {
    const StoredCheckpoint empty{entry.id, tier};
    auto& parts = found.try_emplace({entry.id, tier}, empty).first->second.parts;
    parts.push_back({store, std::move(entry)});
  }
}

State state_of(const StoredCheckpoint& checkpoint, const ckpt::Lineage& line) {
  std::set<Rank> ranks;
  bool damaged = false;
  for (const auto& [store, entry] : checkpoint.parts) {
    damaged = damaged || !entry.damage.empty();
    if (entry.head) {
      ranks.insert(entry.head->ranks_here.begin(), entry.head->ranks_here.end());
    }
  }
  if (ranks.empty() || std::cmp_less(ranks.size(), checkpoint.head()->ranks)) {
    return damaged ? State::damaged : State::incomplete;
  }
  return line.contains(checkpoint.id) ? State::whole : State::abandoned;
}

}  // namespace

const ckpt::ManifestHead* StoredCheckpoint::head() const {
  for (const Part& part : parts) {
    if (part.entry.head) {
      return &*part.entry.head;
    }
  }
  return nullptr;
}

std::unique_ptr<ckpt::TensorReader> StoredCheckpoint::open() const {
  ckpt::AtlasBuilder atlas;
  std::map<Rank, std::vector<ckpt::Store*>> copies;
  for (const auto& [store, entry] : parts) {
    if (entry.head) {
      atlas.add(*ckpt::read_manifest(*store, id).atlas);
      for (const Rank rank : entry.head->ranks_here) {
        copies[rank].push_back(store.get());
      }
    }
  }
  return std::make_unique<ckpt::TensorReader>(
      std::make_shared<ckpt::Atlas>(std::move(atlas).finish(head()->ranks)),
      [id = id, copies](const ckpt::PieceSummary& piece) {
        return ckpt::open_copies(copies.at(piece.rank), id, piece);
      });
}

std::string_view name_of(State state) {
  constexpr std::string_view kNames[] = {"whole", "abandoned", "incomplete", "damaged"};
  return kNames[static_cast<int>(state)];
}

std::vector<StoredCheckpoint> find_checkpoints(const fs::path& dir, std::optional<Step> step) {
  if (std::error_code error; !fs::is_directory(dir, error)) {
    throw InputError("{} is not a folder", dir.native());
  }
  Found found;
  const fs::path name = fs::canonical(dir).filename();
  collect(dir, agent::is_node_folder(name) ? ckpt::Tier::local : ckpt::Tier::persistent, found);
  collect(default_checkpoint_dir(dir, name), ckpt::Tier::persistent, found);
  for (const fs::path& folder : agent::node_folders(dir)) {
    collect(folder, ckpt::Tier::local, found);
  }
  ckpt::Lineage line;
  for (const auto& [key, checkpoint] : found) {
    if (const auto* head = checkpoint.head(); head && head->lineage.generation > line.generation) {
      line = head->lineage;
    }
  }
  std::vector<StoredCheckpoint> checkpoints;
  for (auto& [key, checkpoint] : found) {
    checkpoint.state = state_of(checkpoint, line);
    if (!step || checkpoint.id.step == step) {
      checkpoints.push_back(std::move(checkpoint));
    }
  }
  if (step && checkpoints.empty()) {
    throw InputError("{} has no checkpoint of step {}", dir.native(), *step);
  }
  return checkpoints;
}

}  // namespace backstay::cli
