#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <stop_token>

#include "base/clock.h"

namespace backstay::ckpt {

// Holds the transfers that share it to one rate. Thread-safe.
class Throttle {
 public:
  // 0 sets no limit.
  explicit Throttle(std::uint64_t bytes_per_second) : rate_(bytes_per_second) {}

  // Waits until the rate allows these bytes too, or a stop is requested.
  void spend(std::size_t bytes, const std::stop_token& stop) {
    if (rate_ == 0) {
      return;
    }
    // A little credit makes up for late wake-ups, without letting a pause turn into a burst.
    constexpr Seconds kCredit{0.01};
    std::unique_lock lock(mutex_);
    paid_until_ =
        std::max(paid_until_, now() - kCredit) + Seconds(static_cast<double>(bytes) / rate_);
    never_.wait_for(lock, stop, paid_until_ - now(), [] { return false; });
  }

 private:
  std::uint64_t rate_;
  std::mutex mutex_;
  std::condition_variable_any never_;
  Instant paid_until_;
};

}  // namespace backstay::ckpt
