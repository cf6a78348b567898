#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "kernels/device.h"
#include "runtime/rank/client.h"

namespace backstay::train {

// Times a stream's computing by the device's own clock, without its waits for other ranks. Of a
// long step it times the start, which is the same work on like ranks.
class Stopwatch {
 public:
  // Both must outlive this.
  Stopwatch(kernels::Device& device, kernels::Stream& stream) : device_(device), stream_(stream) {}

  void reset() { used_ = 0; }

  // Says what is queued from here on.
  void note(rank::Activity activity) {
    const bool is_running = used_ % 2 == 1;
    if (is_running == (activity == rank::Activity::computing) || used_ == kMostTimers) {
      return;
    }
    if (used_ == timers_.size()) {
      timers_.push_back(device_.create_timer());
    }
    stream_.record(*timers_[used_++]);
  }

  // Once the stream has run. Nothing if the device keeps no time.
  std::optional<Seconds> read() const {
    std::optional<Seconds> total;
    for (std::size_t stop = 1; stop < used_; stop += 2) {
      if (const auto stint = timers_[stop]->since(*timers_[stop - 1])) {
        total = total.value_or(Seconds()) + *stint;
      }
    }
    return total;
  }

 private:
  static constexpr std::size_t kMostTimers = 1024;

  kernels::Device& device_;
  kernels::Stream& stream_;
  std::vector<std::unique_ptr<kernels::Event>> timers_;
  std::size_t used_ = 0;
};

}  // namespace backstay::train
