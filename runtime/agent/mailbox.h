#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "base/fd.h"

namespace backstay::agent {

// How other threads hand work to the agent's own, which polls fd().
class Mailbox {
 public:
  Mailbox();

  const Fd& fd() const { return bell_; }
  // Thread-safe.
  void post(std::function<void()> task);
  // Runs what has been posted, in order.
  void deliver();

 private:
  Fd bell_;
  std::mutex mutex_;
  std::vector<std::function<void()>> tasks_;
};

}  // namespace backstay::agent
