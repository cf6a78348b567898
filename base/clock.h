#pragma once

#include <chrono>

namespace backstay {

using Seconds = std::chrono::duration<double>;
using Instant = std::chrono::time_point<std::chrono::steady_clock, Seconds>;

inline Instant now() {
  return std::chrono::steady_clock::now();
}

inline double unix_seconds() {
  return Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

// The time during which a watcher was itself running. A gap between two readings counts for at
// most `kLongestGap`, so a watcher that was suspended or starved convicts nobody when it wakes.
// Read it more often than that. Not thread-safe.
class WatchClock {
 public:
  static constexpr Seconds kLongestGap{0.25};

  Instant read(Instant real = now()) {
    const Seconds gap = real - last_;
    watched_ += gap < kLongestGap ? gap : kLongestGap;
    last_ = real;
    return watched_;
  }

 private:
  Instant last_;
  Instant watched_;
};

}  // namespace backstay
