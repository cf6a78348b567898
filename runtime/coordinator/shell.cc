#include "runtime/coordinator/shell.h"

#include <algorithm>
#include <condition_variable>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "ckpt/atlas.h"
#include "ckpt/names.h"
#include "ckpt/wire.h"

namespace backstay::coordinator {
namespace {

constexpr Seconds kTick{0.1};
constexpr Seconds kFarewell{2};
// Past this, a stalled log loses its step and commit events rather than grow without bound.
constexpr std::size_t kLongestBacklog = 100'000;

// A writer that was called off, or a user, may have got at a file since its node reported it.
void check_files(ckpt::Store& store, ckpt::CheckpointId id, const proto::ManifestBody& body) {
  for (const proto::Piece& piece : body.pieces()) {
    const std::string key = ckpt::piece_key(id, Rank(piece.rank()));
    if (store.open(key)->size() != piece.stored_bytes()) {
      throw Error("{} was changed before it could be committed", store.describe(key));
    }
  }
}

}  // namespace

Shell::Shell(const JobSpec& spec, const Surroundings& surroundings, Epoch epoch,
             std::unique_ptr<AgentStreams> streams)
    : store_(surroundings.store),
      office_(store_),
      epoch_(std::move(epoch)),
      retention_{.keep = spec.keep, .keep_every = spec.keep_every},
      streams_(std::move(streams)),
      log_(surroundings.job_dir),
      terminal_(surroundings.billing, stdout),
      lease_([this](const std::stop_token& stop) { keep_lease(stop); }),
      coordinator_(spec, inherit(), clock_.read()),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

Shell::~Shell() {
  thread_.request_stop();
  streams_->wake();
  thread_.join();
  lease_.request_stop();
  lease_.join();
  // Otherwise the job may live on, and a successor must wait for its nodes.
  if (closed_) {
    in_store([this] { office_.resign(epoch_); });
  }
}

Inheritance Shell::inherit() {
  const std::vector<ckpt::Entry> entries = ckpt::list_checkpoints(store_);
  for (const ckpt::Entry& entry : entries) {
    if (!entry.damage.empty()) {
      record(report::Warning{entry.damage});
    }
  }
  stored_ = ckpt::heads_of(entries);
  marked_committed_ = office_.has_committed();
  // The record may have been lost in a crash, or left out of a copy of the folder.
  if (!stored_.empty() || std::ranges::any_of(entries, &ckpt::Entry::has_receipt)) {
    mark_committed();
  }
  const auto in_order = epoch_.number > 1 ? Predecessor::concluded : Predecessor::none;
  return {epoch_.base,
          entries,
          marked_committed_,
          office_.injected(),
          epoch_.seized ? Predecessor::vanished : in_order,
          office_.imported()};
}

void Shell::run(const std::stop_token& stop) {
  Instant next_tick = now();
  while (!stop.stop_requested() && !deposed_) {
    if (const auto received = streams_->next(next_tick - now())) {
      carry_out(received->report
                    ? coordinator_.on_report(received->agent, *received->report, clock_.read())
                    : coordinator_.on_disconnect(received->agent, clock_.read()));
    }
    std::unique_lock lock(mutex_);
    const auto answers = std::exchange(answers_, {});
    lock.unlock();
    for (const auto& input : answers) {
      carry_out(input());
    }
    if (now() >= next_tick) {
      next_tick = now() + kTick;
      carry_out(coordinator_.on_tick(clock_.read()));
    }
  }
  for (const Instant end = now() + kFarewell; closed_ && streams_->size() > 0 && now() < end;) {
    if (const auto received = streams_->next(end - now()); received && received->report) {
      carry_out(coordinator_.on_report(received->agent, *received->report, clock_.read()));
    }
  }
  streams_->disconnect_all();
}

void Shell::carry_out(Actions actions) {
  const Overloaded act{
      [this](const Send& send) {
        for (const AgentId agent : send.to) {
          streams_->send(agent, send.command);
        }
      },
      [this](const Disconnect& order) { streams_->disconnect(order.agent); },
      [this](report::Event& event) { announce(std::move(event)); },
      [this](WriteManifest& order) {
        store_work_.post([this, order = std::move(order)] {
          answer([this, result = commit(order)] {
            return coordinator_.on_manifest(result, clock_.read());
          });
        });
      },
      [this](const Discard& order) {
        in_store([this, order] { ckpt::remove_checkpoint(store_, order.checkpoint); });
        store_work_.post(
            [this] { answer([this] { return coordinator_.on_discarded(clock_.read()); }); });
      },
      [this](const MarkInjected& order) {
        in_store([this, order] { office_.mark_injected(order.name); });
        store_work_.drain();
        recorder_.drain();
      },
      [this](Close) { closed_ = true; },
  };
  for (Action& action : actions) {
    std::visit(act, action);
  }
}

// Once a job has said that it committed to disk, it must never start over.
void Shell::announce(report::Event event) {
  const auto* commit = std::get_if<report::Committed>(&event);
  if (commit == nullptr || commit->tier != ckpt::Tier::local || marked_committed_) {
    return record(std::move(event));
  }
  in_store([this] { mark_committed(); });
  store_work_.post([this, event = std::move(event)] { record(event); });
}

void Shell::mark_committed() {
  if (!marked_committed_) {
    office_.mark_committed();
    marked_committed_ = true;
  }
}

void Shell::record(report::Event event) {
  const bool routine = std::holds_alternative<report::StepDone>(event) ||
                       std::holds_alternative<report::Committed>(event);
  if (routine && recorder_.backlog() > kLongestBacklog) {
    return;
  }
  recorder_.post([this, event = std::move(event), time = unix_seconds()] {
    log_.append(event, time);
    terminal_.show(event, time);
  });
}

void Shell::answer(std::function<Actions()> input) {
  const std::scoped_lock lock(mutex_);
  answers_.push_back(std::move(input));
  streams_->wake();
}

// A deposed coordinator changes nothing.
void Shell::in_store(std::function<void()> task) {
  store_work_.post([this, task = std::move(task)] {
    try {
      if (office_.is_held_by(epoch_)) {
        task();
      }
    } catch (const Error& error) {
      record(report::Warning{error.what()});
    }
  });
}

ManifestResult Shell::commit(const WriteManifest& order) {
  ManifestResult result{order.round};
  const auto check_office = [this] {
    if (!office_.is_held_by(epoch_)) {
      throw Error("another coordinator has taken over");
    }
  };
  try {
    ckpt::AtlasBuilder pieces;
    for (const proto::ManifestBody& body : order.pieces) {
      for (const ckpt::PieceRecord& piece : ckpt::from_proto(body)) {
        pieces.add(piece);
      }
      check_files(store_, order.head.checkpoint, body);
    }
    check_office();
    stored_.push_back(ckpt::write_manifest(store_, order.head, std::move(pieces)));
  } catch (const Error& error) {
    result.error = error.what();
    return result;
  }
  ckpt::Pruning pruning{stored_};
  try {
    check_office();
    mark_committed();
    pruning = ckpt::prune(store_, order.head, retention_, stored_);
  } catch (const Error& error) {
    pruning.problem = error.what();
  }
  if (!pruning.problem.empty()) {
    record(report::Warning{"old checkpoints were not pruned: " + pruning.problem});
  }
  result.stored = stored_ = std::move(pruning.kept);
  return result;
}

void Shell::keep_lease(const std::stop_token& stop) {
  std::mutex mutex;
  std::condition_variable_any never;
  std::unique_lock lock(mutex);
  while (!deposed_ &&
         !never.wait_for(lock, stop, kLeaseRenewal, [&] { return stop.stop_requested(); })) {
    try {
      deposed_ = !office_.is_held_by(epoch_);
      if (!deposed_) {
        office_.renew(epoch_);
      }
    } catch (const Error&) {
      // Agents that are connected don't look at the lease, so the job goes on without the store.
    }
  }
}

}  // namespace backstay::coordinator
