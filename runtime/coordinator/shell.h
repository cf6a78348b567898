#pragma once

#include <atomic>
#include <condition_variable>
#include <filesystem>
#include <memory>
#include <mutex>
#include <thread>

#include "base/worker.h"
#include "ckpt/catalog.h"
#include "runtime/coordinator/coordinator.h"
#include "runtime/coordinator/office.h"
#include "runtime/coordinator/streams.h"
#include "runtime/report/event_log.h"
#include "runtime/report/monitors.h"
#include "runtime/report/terminal.h"

namespace backstay::coordinator {

// A coordinator in office: the threads and I/O around the state machine. The store, the log and the
// terminal have threads of their own, so that none of them can hold up a recovery.
class Shell {
 public:
  struct Surroundings {
    ckpt::Store& store;
    std::filesystem::path job_dir;
    report::Billing billing;
  };

  // `epoch` must have been taken with the address of `streams`. `first` was already read from them.
  Shell(const JobSpec& spec, const Surroundings& surroundings, Epoch epoch,
        std::unique_ptr<AgentStreams> streams, std::optional<AgentStreams::Received> first = {});
  // If the job has concluded, first gives the agents a moment to hear it.
  ~Shell();

  const Epoch& epoch() const { return epoch_; }
  // These are thread-safe.
  // False once a successor has taken over, or it has abdicated.
  bool in_office() const { return !deposed_; }
  bool has_abdicated() const { return abdicated_; }
  // How the job ended, once it has.
  std::optional<proto::Exit> exit() const;

 private:
  Inheritance inherit(double launched);
  void run(const std::stop_token& stop);
  void hear(const AgentStreams::Received& received);
  void look_after_pause();
  void carry_out(Actions actions);
  void announce(report::Event event);
  void mark_committed();
  void record(report::Event event);
  void answer(std::function<Actions()> input);
  void in_store(std::function<void()> task);
  ManifestResult commit(const WriteManifest& order);
  void mark_injected(const MarkInjected& order);
  RollbackResult roll_back(const RecordRollback& order);
  void check_office();
  void keep_lease(const std::stop_token& stop);
  bool renew_lease();

  ckpt::Store& store_;
  Office office_;
  Epoch epoch_;
  ckpt::Retention retention_;
  // What the store was last seen to have. Only its thread uses this.
  std::vector<ckpt::ManifestHead> stored_;
  std::unique_ptr<AgentStreams> streams_;
  report::EventLog log_;
  report::Terminal terminal_;
  report::Monitors monitors_;
  WatchClock clock_;
  std::atomic<bool> deposed_ = false;
  std::atomic<bool> marked_committed_ = false;
  std::atomic<bool> abdicated_ = false;
  bool closed_ = false;
  Instant last_awake_ = now();
  mutable std::mutex mutex_;
  std::optional<proto::Exit> exit_;
  // For the lease's thread: the coordinator's latest ticket, and the looks that it is to begin and
  // has ended.
  std::int64_t ticket_ = 0;
  std::int64_t looks_wanted_ = 0;
  std::int64_t looks_done_ = 0;
  std::condition_variable_any lease_changed_;
  // Answers from the store's thread, to be given to the coordinator on its own.
  std::vector<std::function<Actions()>> answers_;

  Worker recorder_;
  Worker store_work_;
  std::jthread lease_;
  Coordinator coordinator_;
  std::jthread thread_;
};

}  // namespace backstay::coordinator
