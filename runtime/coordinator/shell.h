#pragma once

#include <atomic>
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

  // `epoch` must have been taken with the address of `streams`.
  Shell(const JobSpec& spec, const Surroundings& surroundings, Epoch epoch,
        std::unique_ptr<AgentStreams> streams);
  // If the job has concluded, first gives the agents a moment to hear it.
  ~Shell();

  const Epoch& epoch() const { return epoch_; }
  // False once a successor has taken over. Thread-safe.
  bool in_office() const { return !deposed_; }

 private:
  Inheritance inherit();
  void run(const std::stop_token& stop);
  void carry_out(Actions actions);
  void announce(report::Event event);
  void mark_committed();
  void record(report::Event event);
  void answer(std::function<Actions()> input);
  void in_store(std::function<void()> task);
  ManifestResult commit(const WriteManifest& order);
  void keep_lease(const std::stop_token& stop);

  ckpt::Store& store_;
  Office office_;
  Epoch epoch_;
  ckpt::Retention retention_;
  // What the store was last seen to have. Only its thread uses this.
  std::vector<ckpt::ManifestHead> stored_;
  std::unique_ptr<AgentStreams> streams_;
  report::EventLog log_;
  report::Terminal terminal_;
  WatchClock clock_;
  std::atomic<bool> deposed_ = false;
  std::atomic<bool> marked_committed_ = false;
  bool closed_ = false;
  std::mutex mutex_;
  // Answers from the store's thread, to be given to the coordinator on its own.
  std::vector<std::function<Actions()>> answers_;

  Worker recorder_;
  Worker store_work_;
  std::jthread lease_;
  Coordinator coordinator_;
  std::jthread thread_;
};

}  // namespace backstay::coordinator
