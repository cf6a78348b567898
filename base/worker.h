#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace backstay {

// A thread that runs tasks one at a time, in order. Tasks must not throw. Thread-safe.
class Worker {
 public:
  Worker();
  // Runs the tasks that are still queued.
  ~Worker();

  void post(std::function<void()> task);
  // Returns once every task posted before has run.
  void drain();
  // Tasks that have not started.
  std::size_t backlog() const;

 private:
  void run();

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace backstay
