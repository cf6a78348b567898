#include "runtime/cli/checkpoint_dir.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "ckpt/copies.h"
#include "ckpt/names.h"
#include "ckpt/open_store.h"

#include "runtime/agent/local_disk.h"
#include "runtime/cli/job_folders.h"
#include "runtime/coordinator/office.h"

namespace backstay::cli {
namespace {

namespace fs = std::filesystem;

using State = StoredCheckpoint::State;
using Found = std::map<std::pair<ckpt::CheckpointId, ckpt::Tier>, StoredCheckpoint>;

void collect(const std::string& location, ckpt::Tier tier, Found& found) {
  const std::shared_ptr store = ckpt::open_store_directly(location);
  for (ckpt::Entry& entry : ckpt::list_checkpoints(*store)) {
    const StoredCheckpoint empty{entry.id, tier};
    auto& parts = found.try_emplace({entry.id, tier}, empty).first->second.parts;
    parts.push_back({store, std::move(entry)});
  }
}

Found collect(const std::string& dir) {
  Found found;
  if (ckpt::is_url(dir)) {
    collect(dir, ckpt::Tier::persistent, found);
    return found;
  }
  if (std::error_code error; !fs::is_directory(dir, error)) {
    throw InputError("{} is not a folder", dir);
  }
  const fs::path name = fs::canonical(dir).filename();
  collect(dir, agent::is_node_folder(name) ? ckpt::Tier::local : ckpt::Tier::persistent, found);
  collect(default_checkpoint_dir(dir, name), ckpt::Tier::persistent, found);
  for (const fs::path& folder : agent::node_folders(dir)) {
    collect(folder, ckpt::Tier::local, found);
  }
  return found;
}

State state_of(const StoredCheckpoint& checkpoint, const ckpt::Lineage& line) {
  std::set<Rank> ranks;
  bool damaged = false;
  for (const auto& [store, entry] : checkpoint.parts) {
    damaged = damaged || !entry.damage.empty() || entry.lacks_pieces;
    if (entry.head && !entry.lacks_pieces) {
      ranks.insert(entry.head->ranks_here.begin(), entry.head->ranks_here.end());
    }
  }
  if (ranks.empty() || std::cmp_less(ranks.size(), checkpoint.head()->ranks)) {
    return damaged ? State::damaged : State::incomplete;
  }
  return line.contains(checkpoint.id) ? State::whole : State::abandoned;
}

ckpt::TensorReader claim_and_open(const StoredCheckpoint& checkpoint,
                                  std::list<ckpt::Claim>& claims) {
  std::shared_ptr<const ckpt::Atlas> atlas;
  ckpt::AtlasBuilder merged;
  std::map<Rank, std::vector<ckpt::Store*>> copies;
  const std::int64_t ranks = checkpoint.head()->ranks;
  for (const auto& [store, entry] : checkpoint.parts) {
    if (!entry.head) {
      continue;
    }
    claims.emplace_back(*store, checkpoint.id);
    for (const Rank rank : entry.head->ranks_here) {
      copies[rank].push_back(store.get());
    }
    if (std::ssize(entry.head->ranks_here) == ranks) {
      atlas = ckpt::read_manifest(*store, checkpoint.id).atlas;
    } else {
      merged.add(*ckpt::read_manifest(*store, checkpoint.id).atlas);
    }
  }
  return {atlas ? atlas : std::make_shared<ckpt::Atlas>(std::move(merged).finish(ranks)),
          [id = checkpoint.id, copies](const ckpt::PieceSummary& piece) {
            return ckpt::open_copies(copies.at(piece.rank), id, piece);
          }};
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

bool StoredCheckpoint::pinned() const {
  return std::ranges::any_of(parts, [](const Part& part) { return part.entry.pinned; });
}

std::uint64_t StoredCheckpoint::total(std::uint64_t ckpt::ManifestHead::*bytes) const {
  std::uint64_t sum = 0;
  for (const auto& [store, entry] : parts) {
    sum += entry.head ? *entry.head.*bytes : 0;
  }
  return sum;
}

OpenCheckpoint::OpenCheckpoint(StoredCheckpoint checkpoint)
    : checkpoint_(std::move(checkpoint)), reader_(claim_and_open(checkpoint_, claims_)) {}

std::uint64_t OpenCheckpoint::bytes() const {
  std::uint64_t sum = 0;
  for (const ckpt::StoredTensor& stored : reader_.atlas().tensors()) {
    sum += ckpt::whole(stored.tensor, 0).bytes();
  }
  return sum;
}

std::string_view name_of(State state) {
  constexpr std::string_view kNames[] = {"whole", "abandoned", "incomplete", "damaged"};
  return kNames[static_cast<int>(state)];
}

std::vector<StoredCheckpoint> find_checkpoints(const std::string& dir, std::optional<Step> step) {
  Found found = collect(dir);
  ckpt::Lineage line;
  for (const auto& [key, checkpoint] : found) {
    if (const auto* head = checkpoint.head(); head && head->lineage.generation > line.generation) {
      line = head->lineage;
    }
  }
  std::set<ckpt::Store*> asked;
  for (const auto& [key, checkpoint] : found) {
    ckpt::Store& store = *checkpoint.parts.front().store;
    if (checkpoint.tier == ckpt::Tier::persistent && asked.insert(&store).second) {
      line = coordinator::Office(store).history().latest(line);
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
    throw InputError("{} has no checkpoint of step {}", dir, *step);
  }
  return checkpoints;
}

StoredCheckpoint find_newest(const std::string& dir, std::optional<Step> step) {
  std::vector<StoredCheckpoint> checkpoints = find_checkpoints(dir, step);
  std::erase_if(checkpoints, [&](const StoredCheckpoint& each) {
    return each.state == State::incomplete || (each.state == State::abandoned && !step);
  });
  if (checkpoints.empty()) {
    throw_no_checkpoint(dir, step);
  }
  const StoredCheckpoint& newest = checkpoints.back();
  for (const auto& [store, entry] : newest.parts) {
    if (newest.state == State::damaged && (entry.lacks_pieces || !entry.damage.empty())) {
      throw Error("{}. Choose an older checkpoint with --step, or try `ckpt verify --repair`",
                  entry.lacks_pieces ? store->describe(ckpt::folder_of(entry.id)) + " lacks a piece"
                                     : entry.damage);
    }
  }
  return newest;
}

void throw_no_checkpoint(const std::string& dir, std::optional<Step> step) {
  throw InputError(
      "{} has no committed checkpoint{}. Give <persistent-ckpt-dir>/<job-name>, or the same under "
      "the local folder",
      dir, step ? fmt::format(" of step {}", *step) : "");
}

}  // namespace backstay::cli
