#include "runtime/coordinator/shell.h"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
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
             std::unique_ptr<AgentStreams> streams, std::optional<AgentStreams::Received> first)
    : store_(surroundings.store),
      office_(store_),
      epoch_(std::move(epoch)),
      retention_{.keep = spec.keep, .keep_every = spec.keep_every},
      streams_(std::move(streams)),
      log_(surroundings.job_dir),
      terminal_(surroundings.billing, stdout),
      monitors_(spec.name, surroundings.job_dir, surroundings.billing),
      lease_([this](const std::stop_token& stop) { keep_lease(stop); }),
      coordinator_(spec, inherit(surroundings.billing.launched), clock_.read()),
      thread_([this, first = std::move(first)](const std::stop_token& stop) {
        if (first) {
          hear(*first);
        }
        run(stop);
      }) {}

Shell::~Shell() {
  thread_.request_stop();
  streams_->wake();
  thread_.join();
  lease_.request_stop();
  lease_.join();
  // Otherwise the job may live on, and a successor must wait for its nodes.
  if (closed_) {
    in_store([this] { office_.resign(epoch_); });
  } else if (deposed_) {
    monitors_.abandon();
  }
}

Inheritance Shell::inherit(double launched) {
  record(report::CoordinatorStarted{getpid(), host_name(), launched});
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
          office_.imported(),
          office_.history()};
}

std::optional<proto::Exit> Shell::exit() const {
  const std::scoped_lock lock(mutex_);
  return exit_;
}

void Shell::run(const std::stop_token& stop) {
  Instant next_tick = now();
  while (!stop.stop_requested() && !deposed_) {
    const auto received = streams_->next(next_tick - now());
    look_after_pause();
    if (received && !deposed_) {
      hear(*received);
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
      if (monitors_.wants_status()) {
        monitors_.show(coordinator_.status());
      }
    }
  }
  for (const Instant end = now() + kFarewell; closed_ && streams_->size() > 0 && now() < end;) {
    if (const auto received = streams_->next(end - now()); received && received->report) {
      hear(*received);
    }
  }
  streams_->disconnect_all();
}

void Shell::hear(const AgentStreams::Received& received) {
  if (received.report && received.report->request().has_status() && !closed_) {
    report::Status status = coordinator_.status();
    status.agents = coordinator_.agents();
    proto::Command answer;
    answer.mutable_exit()->set_message(report::encode(status));
    return streams_->send(received.agent, answer);
  }
  carry_out(received.report
                ? coordinator_.on_report(received.agent, *received.report, clock_.read())
                : coordinator_.on_disconnect(received.agent, clock_.read()));
}

// A coordinator that was frozen may have a successor, and would then see faults where none are.
void Shell::look_after_pause() {
  if (now() - last_awake_ > kLeaseLapse / 2) {
    coordinator_.on_pause(clock_.read());
    std::unique_lock lock(mutex_);
    const std::int64_t look = ++looks_wanted_;
    lease_changed_.notify_all();
    lease_changed_.wait_for(lock, kFarewell, [&] { return looks_done_ >= look || deposed_; });
  }
  last_awake_ = now();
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
      [this](const MarkInjected& order) { mark_injected(order); },
      [this](const RecordRollback& order) {
        store_work_.post([this, order] {
          answer([this, result = roll_back(order)] {
            return coordinator_.on_recorded(result, clock_.read());
          });
        });
      },
      [this](const ConfirmOffice& order) {
        const std::scoped_lock lock(mutex_);
        ticket_ = order.ticket;
        ++looks_wanted_;
        lease_changed_.notify_all();
      },
      [this](Abdicate) { deposed_ = abdicated_ = true; },
      [](Die) { raise(SIGKILL); },
      [this](const Close& order) {
        closed_ = true;
        const std::scoped_lock lock(mutex_);
        exit_ = order.exit;
      },
  };
  for (Action& action : actions) {
    if (!deposed_) {
      std::visit(act, action);
    }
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
  const double time = unix_seconds();
  monitors_.observe(event, time);
  if (report::is_expendable(event, recorder_.backlog())) {
    return;
  }
  recorder_.post([this, event = std::move(event), time] {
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
    if (order.prune) {
      pruning = ckpt::prune(store_, order.head, retention_, stored_);
    }
  } catch (const Error& error) {
    pruning.problem = error.what();
  }
  if (!pruning.problem.empty()) {
    record(report::Warning{"old checkpoints were not pruned: " + pruning.problem});
  }
  result.stored = stored_ = std::move(pruning.kept);
  return result;
}

// The fault may end this process, so what is known of it must be written first.
void Shell::mark_injected(const MarkInjected& order) {
  const auto flush_log = [this, order] {
    for (const Injector::Shot& shot : order.shots) {
      record(shot.fault);
    }
    recorder_.post([this, order] {
      answer([this, order] { return coordinator_.on_marked(order, clock_.read()); });
    });
  };
  bool uses_store = false;
  for (const Injector::Shot& shot : order.shots) {
    if (shot.once) {
      uses_store = true;
      in_store([this, name = *shot.once] { office_.mark_injected(name); });
    }
  }
  uses_store ? store_work_.post(flush_log) : flush_log();
}

RollbackResult Shell::roll_back(const RecordRollback& order) try {
  check_office();
  office_.record(order);
  return {};
} catch (const Error& error) {
  return {error.what(), order.target && exit_status_of(error) == ExitStatus::bad_input};
}

void Shell::check_office() {
  if (!office_.is_held_by(epoch_)) {
    throw Error("another coordinator has taken over");
  }
}

void Shell::keep_lease(const std::stop_token& stop) {
  std::int64_t confirmed = 0;
  std::unique_lock lock(mutex_);
  while (true) {
    lease_changed_.wait_for(lock, stop, kLeaseRenewal,
                            [this] { return looks_wanted_ > looks_done_; });
    if (stop.stop_requested() || deposed_) {
      return;
    }
    const std::int64_t look = looks_wanted_;
    const std::int64_t ticket = ticket_;
    lock.unlock();
    if (renew_lease() && std::exchange(confirmed, ticket) != ticket) {
      answer([this, ticket] { return coordinator_.on_confirmed(ticket, clock_.read()); });
    }
    lock.lock();
    looks_done_ = look;
    lease_changed_.notify_all();
  }
}

bool Shell::renew_lease() try {
  if (!office_.is_held_by(epoch_)) {
    deposed_ = true;
    return false;
  }
  office_.renew(epoch_);
  return true;
} catch (const Error&) {
  // Agents that are connected don't look at the lease, so the job goes on without the store.
  return false;
}

}  // namespace backstay::coordinator
