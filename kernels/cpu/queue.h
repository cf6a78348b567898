#pragma once

#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <mutex>

#include "kernels/device.h"

namespace backstay::kernels::cpu {

class Tenure;

// Why a queue's work failed, if it did. The work behind it is skipped, for it would read garbage.
struct Failure {
  // Throws the error, unless it came from a communicator that has been destroyed since.
  void report() const;

  std::exception_ptr error;
  // Null for an operator's error, which lasts.
  std::shared_ptr<Tenure> source;
};

// An event of the CPU's. One that marks nothing has been reached.
class QueueEvent final : public Event {
 public:
  bool reached() const override;
  void synchronize() const override;

  std::shared_future<Failure> mark() const;
  void set_mark(std::shared_future<Failure> mark);

 private:
  mutable std::mutex mutex_;
  std::shared_future<Failure> mark_;
};

// A stream whose one thread hands its work to `runner`, which must run work before it returns.
// It takes QueueEvents. Destroying it waits for its work.
std::unique_ptr<Stream> create_queue(std::unique_ptr<Stream> runner);

// Puts a communicator's work on streams, so that it runs in the order submitted, whatever the
// streams.
class Turns {
 public:
  // `abort` is called in place of work that is skipped, which peers would wait for in vain.
  explicit Turns(std::function<void()> abort);
  // Waits for the work that is running. That which hasn't started never will.
  ~Turns();

  // On a stream that is no queue, the work runs at once, and what it throws passes through.
  void submit(Stream& stream, std::function<void()> work);

 private:
  const std::shared_ptr<Tenure> tenure_;
  std::shared_future<void> last_;
};

}  // namespace backstay::kernels::cpu
