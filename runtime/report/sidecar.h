#pragma once

#include <memory>
#include <string>

#include "base/fd.h"
#include "base/worker.h"
#include "runtime/report/event.h"

namespace backstay::report {

// Something that is written from a job's events. It may block, and throw Error.
class Sink {
 public:
  virtual ~Sink() = default;
  virtual void write(const Event& event, double unix_time) = 0;
};

// Has `text` be all that the file has from `offset` on, in place of what a failed write has left.
void replace_tail(const Fd& file, off_t offset, std::string_view text, std::string_view name);

// Runs a sink on a thread of its own, so that storage that is slow, full or silent holds up nothing
// else. A sink that fails gets a warning, and is tried again with each event. Thread-safe.
class Sidecar {
 public:
  // `what` is the subject of the warning.
  Sidecar(std::string what, std::unique_ptr<Sink> sink);
  // Gives the sink a few seconds to catch up, and then leaves it behind.
  ~Sidecar();

  void post(const Event& event, double unix_time);
  // The destructor is not to wait at all.
  void abandon() { patience_ = {}; }

 private:
  struct Load;

  Seconds patience_{5};
  std::shared_ptr<Load> load_;
  std::unique_ptr<Worker> worker_ = std::make_unique<Worker>();
};

// Whether a writer that has fallen so far behind is to lose this event, rather than have its queue
// grow without bound.
bool is_expendable(const Event& event, std::size_t backlog);

}  // namespace backstay::report
