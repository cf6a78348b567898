// The modelled shell's work in the store. Time passes between each look at the lease and the write
// that it allows, as it does in the real one.

#include "tests/simulation/shell.h"

namespace backstay::simulation {

using ckpt::CheckpointId;

void Shell::in_store(Task<> task) {
  store_work_.post(std::move(task));
  world_.referee.on_backlog(process_.host, store_work_.backlog());
}

Task<bool> Shell::holds_office() {
  const bool reached = co_await world_.store.reach(process_);
  const bool holds = reached && world_.store.is_held_by(epoch_);
  if (holds) {
    world_.on_moment(Moment::in_store, process_.host);
  }
  co_return holds;
}

Task<> Shell::renew_lease(bool ends_pause) {
  const std::int64_t ticket = ticket_;
  bool reached = co_await world_.store.reach(process_);
  if (reached && !world_.store.is_held_by(epoch_)) {
    world_.loop.trace(process_.host, "finds that it is deposed");
    depose();
  }
  if (reached && !deposed_) {
    reached = co_await world_.store.reach(process_);
  }
  renewed_at_ = world_.loop.now();
  if (reached && !deposed_) {
    world_.store.renew(epoch_);
    if (std::exchange(confirmed_, ticket) != ticket) {
      give([this, ticket](Instant now) { return coordinator_->on_confirmed(ticket, now); });
    }
  }
  if (ends_pause) {
    attend();
  }
}

Task<> Shell::commit(coordinator::WriteManifest order) {
  coordinator::ManifestResult result{order.round};
  const bool written = co_await write_manifest(order);
  if (written) {
    const bool holds = co_await holds_office();
    if (holds) {
      marked_committed_ = world_.store.marked_committed = true;
    }
    if (holds && order.prune) {
      co_await prune(order.head);
    }
    result.stored = stored_;
  } else {
    result.error = "the manifest was not written";
  }
  give([this, result](Instant now) { return coordinator_->on_manifest(result, now); });
}

Task<bool> Shell::write_manifest(coordinator::WriteManifest order) {
  Disk& disk = world_.store.disk;
  ckpt::ManifestHead& head = order.head;
  bool goes_on = co_await world_.store.reach(process_);
  for (const proto::ManifestBody& body : order.pieces) {
    for (const proto::Piece& piece : body.pieces()) {
      const auto file = disk.open(head.checkpoint, Rank(piece.rank()));
      goes_on = goes_on && file && file->pieces == head.ranks;
      head.ranks_here.emplace_back(piece.rank());
    }
  }
  if (goes_on) {
    goes_on = co_await holds_office();
  }
  if (goes_on) {
    goes_on = co_await world_.store.reach(process_);
  }
  if (!goes_on || world_.is_unlucky(process_.host)) {
    co_return false;
  }
  disk.folders[head.checkpoint].head = head;
  world_.loop.trace(process_.host, "writes the manifest of {}/{}", head.checkpoint.generation,
                    head.checkpoint.step);
  // A write can fail after it has taken effect.
  if (world_.is_unlucky(process_.host)) {
    co_return false;
  }
  world_.referee.on_manifest(epoch_, head.checkpoint);
  stored_.push_back(head);
  co_return true;
}

Task<> Shell::prune(ckpt::ManifestHead committed) {
  bool reached = co_await world_.store.reach(process_);
  if (!reached) {
    co_return;
  }
  const std::vector<ckpt::Entry> entries = world_.store.disk.list();
  stored_ = ckpt::heads_of(entries);
  const ckpt::Retention retention{world_.scenario.spec.keep};
  const std::vector<CheckpointId> pruned = ckpt::choose_pruned(entries, committed, retention);
  if (retention.keep == 1 && !world_.store.disk.has_whole(committed.checkpoint)) {
    co_return;
  }
  for (const CheckpointId id : pruned) {
    reached = co_await world_.store.reach(process_);
    if (reached) {
      remove(id);
      std::erase_if(stored_, [&](const auto& head) { return head.checkpoint == id; });
    }
  }
}

Task<> Shell::discard(CheckpointId id) {
  bool goes_on = co_await holds_office();
  if (goes_on) {
    goes_on = co_await world_.store.reach(process_);
  }
  if (goes_on) {
    remove(id);
  }
  give([this](Instant now) { return coordinator_->on_discarded(now); });
}

void Shell::remove(CheckpointId id) {
  Disk& disk = world_.store.disk;
  world_.loop.trace(process_.host, "removes {}/{}", id.generation, id.step);
  const bool was_whole = disk.has_whole(id);
  disk.remove(id);
  if (was_whole && !disk.has_whole(id)) {
    world_.referee.on_stored_lost(process_.host, id);
    if (!world_.store.is_held_by(epoch_)) {
      world_.referee.on_late_removal(id);
    }
  }
}

Task<> Shell::mark_committed() {
  const bool holds = co_await holds_office();
  marking_ = false;
  if (holds) {
    marked_committed_ = world_.store.marked_committed = true;
  }
}

Task<> Shell::mark_injected(coordinator::MarkInjected order) {
  const bool holds = co_await holds_office();
  for (const coordinator::Injector::Shot& shot : order.shots) {
    if (holds && shot.once) {
      world_.store.injected.insert(*shot.once);
    }
  }
  world_.referee.on_harm();
  give([this, order](Instant now) { return coordinator_->on_marked(order, now); });
}

Task<> Shell::record(coordinator::RecordRollback order) {
  coordinator::RollbackResult result{"the store failed"};
  bool goes_on = co_await holds_office();
  if (goes_on) {
    goes_on = co_await world_.store.reach(process_);
  }
  if (goes_on && !world_.store.record(order)) {
    result.refused = true;
  } else if (goes_on) {
    world_.referee.on_rollback_recorded(epoch_, order);
    result.error = world_.is_unlucky(process_.host) ? result.error : "";
  }
  give([this, result](Instant now) { return coordinator_->on_recorded(result, now); });
}

}  // namespace backstay::simulation
