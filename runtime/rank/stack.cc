#include "runtime/rank/stack.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <fmt/core.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <thread>

#include "base/clock.h"

namespace backstay::rank {
namespace {

constexpr Seconds kPatience{0.5};
// The handler, and the kernel's return from it.
constexpr int kOwnFrames = 2;

std::array<void*, 128> frames;
std::atomic<int> depth;

void take_frames(int /*signal*/) {
  depth = backtrace(frames.data(), frames.size());
}

// The offset is what addr2line takes.
std::string describe(void* frame) {
  Dl_info place{};
  if (dladdr(frame, &place) == 0) {
    return fmt::format("{}", frame);
  }
  const char* symbol = place.dli_sname != nullptr ? place.dli_sname : "?";
  const std::unique_ptr<char, decltype(&std::free)> name(
      abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), std::free);
  return fmt::format("{} at {}+{:#x}", name ? name.get() : symbol, place.dli_fname,
                     static_cast<char*>(frame) - static_cast<char*>(place.dli_fbase));
}

}  // namespace

std::string stack_of(pthread_t thread) {
  // The first call loads the unwinder, which a signal handler may not do.
  take_frames(0);
  depth = 0;
  std::signal(SIGURG, take_frames);
  pthread_kill(thread, SIGURG);
  for (const Instant deadline = now() + kPatience; depth == 0 && now() < deadline;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  std::string text;
  for (int frame = kOwnFrames; frame < depth; ++frame) {
    text += describe(frames[frame]) + "\n";
  }
  return text;
}

}  // namespace backstay::rank
