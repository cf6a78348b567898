#include "runtime/rank/own_time.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace backstay::rank {

// Under a kernel that keeps no such statistics, nothing is taken off.
OwnTime::OwnTime() : statistics_(open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC)) {}

Instant OwnTime::read() const {
  std::array<char, 96> text{};
  if (pread(statistics_.get(), text.data(), text.size() - 1, 0) <= 0) {
    return now();
  }
  // Nanoseconds on a processor, and then nanoseconds in its queue.
  char* rest = nullptr;
  std::strtoll(text.data(), &rest, 10);
  return now() - std::chrono::nanoseconds(std::strtoll(rest, nullptr, 10));
}

}  // namespace backstay::rank
