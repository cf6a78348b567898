#include "runtime/coordinator/disk_saves.h"

#include <algorithm>
#include <utility>

#include "ckpt/wire.h"

namespace backstay::coordinator {
namespace {

using ckpt::CheckpointId;
using ckpt::Tier;

constexpr int kClosingTries = 4;

}  // namespace

DiskSaves::DiskSaves(const Timeline& timeline, Actions& actions,
                     const std::vector<ckpt::Entry>& stored, bool has_committed)
    : timeline_(timeline),
      actions_(actions),
      hold_(proto::DISK_LANE, timeline.roster, actions),
      local_cadence_(Tier::local, timeline.spec.interval(Tier::local)),
      upload_cadence_(Tier::persistent, timeline.spec.interval(Tier::persistent)),
      local_(Tier::local, timeline.roster, timeline.now, actions),
      upload_(Tier::persistent, timeline.roster, timeline.now, actions),
      stored_(ckpt::heads_of(stored)),
      has_committed_(has_committed || !stored_.empty()) {
  for (const ckpt::Entry& entry : stored) {
    if (entry.lacks_pieces) {
      lacking_.insert(entry.id);
    }
  }
}

void DiskSaves::resume(std::optional<CheckpointId> on_local_disks) {
  newest_local_ = on_local_disks;
  const ckpt::Lineage& line = timeline_.lineage;
  local_cadence_.resume(timeline_.newest, timeline_.now);
  upload_cadence_.resume(timeline_.newest, timeline_.now);
  if (local_.busy() && !line.contains(local_.head().checkpoint)) {
    local_.cancel();
  }
  if (upload_.busy() && !upload_.all_copied() && !line.contains(upload_.head().checkpoint)) {
    abandon_upload();
  }
  // The ranks are about to move on, so a closing step is chosen again.
  closing_ = false;
  last_.reset();
  release_if_unused();
}

void DiskSaves::node_lost(Node node) {
  local_.cancel();
  if (upload_.busy() && upload_.waits_for(node)) {
    abandon_upload();
  }
}

void DiskSaves::advance() {
  if (hold_.held() || timeline_.now < retry_at_ || closed()) {
    return;
  }
  const auto step = next_step();
  const auto proposed = hold_.checkpoint();
  if (step && (!proposed || *step < proposed->step || (last_ && proposed != last_))) {
    hold_.propose(last_.value_or(timeline_.checkpoint_at(*step)));
  }
}

std::optional<Step> DiskSaves::next_step() const {
  const Step earliest = timeline_.earliest_hold(hold_);
  if (closing_) {
    return can_upload() ? std::optional(last_ ? last_->step : earliest) : std::nullopt;
  }
  const auto local = local_cadence_.next(earliest, timeline_.now);
  // A busy upload may be done by the time that a numbered step comes.
  const bool numbered = timeline_.spec.interval(Tier::persistent).kind == Interval::Kind::steps;
  const auto upload =
      !can_upload() && !numbered ? std::nullopt : upload_cadence_.next(earliest, timeline_.now);
  return local && upload ? std::min(local, upload) : std::max(local, upload);
}

void DiskSaves::on_held(Node node, const proto::Held& held) {
  const auto id = hold_.checkpoint();
  const HoldRound::Answer answer = hold_.answer(node, held, timeline_.placement.pieces_of(node));
  if (answer == HoldRound::Answer::held) {
    start_copies(*id);
  } else if (answer == HoldRound::Answer::missed && id == last_) {
    closing_error_ = fmt::format("node {} no longer has step {}", node, id->step);
  } else if (answer == HoldRound::Answer::missed) {
    local_cadence_.passed(id->step);
    upload_cadence_.passed(id->step);
  }
}

void DiskSaves::start_copies(CheckpointId id) {
  const Instant now = timeline_.now;
  if (closing_ && !last_ && can_upload()) {
    last_ = id;
    Send halt{timeline_.roster.seated()};
    halt.command.mutable_halt();
    actions_.emplace_back(std::move(halt));
  }
  const bool is_last = id == last_;
  const bool upload =
      can_upload() && !is_stored(id) && (is_last || upload_cadence_.wants(id.step, now));
  const bool local =
      timeline_.spec.interval(Tier::local).on() && (upload || local_cadence_.wants(id.step, now));
  upload_cadence_.passed(id.step);
  // The closing save is awaited, so it doesn't queue behind the local disk.
  upload_follows_local_ = upload && local && !is_last;
  if (local) {
    local_cadence_.began(id.step, now);
    local_.start(timeline_.head_for(id), timeline_.placement.local_copies());
  }
  if (upload && !upload_follows_local_) {
    start_upload(id, Tier::memory);
  }
  release_if_unused();
}

void DiskSaves::start_upload(CheckpointId id, Tier from) {
  upload_cadence_.began(id.step, timeline_.now);
  upload_began_ = timeline_.now;
  upload_reads_memory_ = from == Tier::memory;
  upload_.start(timeline_.head_for(id), timeline_.placement.uploads(from));
}

std::optional<CheckpointId> DiskSaves::on_copied(Node node, const proto::Copied& copied) {
  const bool is_local = copied.tier() == proto::LOCAL;
  CopyRound& copy = is_local ? local_ : upload_;
  if (!copy.answer(node, copied) || (copied.error().empty() && !copy.all_copied())) {
    return std::nullopt;
  }
  const CheckpointId id = copy.head().checkpoint;
  const std::string error =
      copied.error().empty() ? "" : fmt::format("node {}: {}", node, copied.error());
  if (is_local) {
    end_local(error);
  } else if (error.empty()) {
    const bool prune = may_prune(id);
    actions_.emplace_back(WriteManifest{upload_.round(), upload_.head(), upload_.pieces(), prune});
  } else {
    fail_upload(error, Manifest::unwritten);
  }
  release_if_unused();
  return error.empty() ? std::optional(id) : std::nullopt;
}

void DiskSaves::end_local(const std::string& error) {
  const CheckpointId id = local_.head().checkpoint;
  if (error.empty()) {
    Send send{timeline_.roster.seated()};
    proto::Commit& commit = *send.command.mutable_commit();
    commit.set_tier(proto::LOCAL);
    *commit.mutable_checkpoint() = ckpt::to_proto(id);
    if (upload_.busy()) {
      *commit.add_in_use() = ckpt::to_proto(upload_.head().checkpoint);
    }
    if (may_prune(id)) {
      actions_.emplace_back(std::move(send));
    }
    newest_local_ = id;
    record_commit(Tier::local, local_cadence_, local_);
    local_.end();
  } else {
    actions_.emplace_back(
        report::Warning{fmt::format("step {} was not saved to local disk: {}", id.step, error)});
    local_cadence_.failed(timeline_.now);
    local_.cancel();
  }
  // A salvage may have taken the step meanwhile.
  if (std::exchange(upload_follows_local_, false) && can_upload() && !is_stored(id)) {
    start_upload(id, error.empty() ? Tier::local : Tier::memory);
  }
}

std::optional<CheckpointId> DiskSaves::on_manifest(ManifestResult result) {
  if (!upload_.busy() || result.round != upload_.round()) {
    return std::nullopt;
  }
  const CheckpointId id = upload_.head().checkpoint;
  if (result.error.empty()) {
    stored_ = std::move(result.stored);
    lacking_.erase(id);
    // One quick upload doesn't make up for a slow one.
    upload_time_ = std::max(timeline_.now - upload_began_, 0.75 * upload_time_.value_or(Seconds()));
    record_commit(Tier::persistent, upload_cadence_, upload_);
    upload_.end();
  } else {
    fail_upload(result.error, Manifest::perhaps_written);
  }
  release_if_unused();
  return result.error.empty() ? std::optional(id) : std::nullopt;
}

void DiskSaves::fail_upload(const std::string& error, Manifest manifest) {
  const CheckpointId id = upload_.head().checkpoint;
  const std::string message =
      fmt::format("step {} was not saved to the persistent tier: {}", id.step, error);
  upload_cadence_.failed(timeline_.now);
  abandon_upload(manifest);
  if (id == last_) {
    retry_at_ = timeline_.now + Seconds(1 << closing_failures_);
    if (++closing_failures_ >= kClosingTries) {
      closing_error_ = message;
      return;
    }
  }
  actions_.emplace_back(report::Warning{message});
}

void DiskSaves::abandon_upload(Manifest manifest) {
  const CheckpointId id = upload_.head().checkpoint;
  upload_.cancel();
  // The closing save is tried again over its own leftovers, but never under a manifest.
  if (id != last_ || manifest == Manifest::perhaps_written) {
    discarding_ = true;
    actions_.emplace_back(Discard{id});
  }
}

void DiskSaves::record_commit(Tier tier, Cadence& cadence, const CopyRound& copy) {
  has_committed_ = true;
  const Step step = copy.head().checkpoint.step;
  actions_.emplace_back(
      report::Committed{step, tier, cadence.committed(step, copy.cost()), copy.times()});
}

void DiskSaves::release_if_unused() {
  const bool reading = local_.busy() || (upload_.busy() && upload_reads_memory_);
  const bool pending = timeline_.training && !hold_.held();
  if (!reading && !pending) {
    hold_.release();
  }
}

void DiskSaves::close(std::optional<CheckpointId> id) {
  closing_ = true;
  last_ = last_ ? last_ : id;
}

void DiskSaves::salvage(const ckpt::ManifestHead& head, const Assignment& assignment) {
  if (!can_upload() || timeline_.now < retry_at_) {
    return;
  }
  close(std::nullopt);
  last_ = head.checkpoint;
  if (!is_stored(head.checkpoint)) {
    upload_began_ = timeline_.now;
    upload_reads_memory_ = false;
    upload_.start(head, assignment);
  }
}

void DiskSaves::reopen() {
  closing_ = false;
  last_.reset();
  closing_failures_ = 0;
  closing_error_.clear();
}

Seconds DiskSaves::time_to_upload(std::uint64_t bytes_of_node) const {
  constexpr double kAssumedBytesPerSecond = 100e6;
  const Seconds one = upload_time_.value_or(Seconds(bytes_of_node / kAssumedBytesPerSecond));
  return upload_.busy() ? 2 * std::max(one, timeline_.now - upload_began_) : one;
}

std::optional<CheckpointId> DiskSaves::newest_stored(Step latest) const {
  std::optional<CheckpointId> newest;
  for (const ckpt::ManifestHead& head : stored_) {
    const CheckpointId id = head.checkpoint;
    if (id.step <= latest && timeline_.lineage.contains(id) && is_stored(id)) {
      newest = id;
    }
  }
  return newest;
}

std::optional<CheckpointId> DiskSaves::closed() const {
  return last_ && is_stored(*last_) && !local_.busy() ? last_ : std::nullopt;
}

void DiskSaves::list_into(Inventory& inventory) const {
  if (upload_.busy()) {
    const ckpt::ManifestHead& head = upload_.head();
    for (const proto::ManifestBody& body : upload_.pieces()) {
      for (const proto::Piece& piece : body.pieces()) {
        inventory.add(head.checkpoint, head.ranks, Rank(piece.rank()), Tier::persistent, "");
      }
    }
  }
  for (const ckpt::ManifestHead& head : stored_) {
    inventory.add_persistent(head);
  }
}

bool DiskSaves::may_prune(CheckpointId id) const {
  return (id.step > timeline_.proven && timeline_.lineage.contains(id)) ||
         (id == last_ && timeline_.trusted);
}

bool DiskSaves::is_stored(CheckpointId id) const {
  return std::ranges::count(stored_, id, &ckpt::ManifestHead::checkpoint) > 0 &&
         !lacking_.contains(id);
}

}  // namespace backstay::coordinator
