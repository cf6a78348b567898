#pragma once

#include <sys/types.h>

#include <array>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/fd.h"

namespace backstay {

// How a process ended: by a signal or, if that is 0, with a status.
struct ProcessEnd {
  int signal = 0;
  int status = 0;

  // "was killed by SIGKILL", "exited with status 3".
  std::string describe() const;
};

// Owns a child process, which is killed when this object or the thread that made it goes.
class Process {
 public:
  // Runs a program in a process group of its own, with no signals blocked, with `settings`
  // ("NAME=value") added to the environment, and with `inherited` open. The whole group is killed
  // when this object or this process goes.
  static Process spawn(const std::vector<std::string>& arguments,
                       const std::vector<std::string>& settings, const Fd& inherited);
  // Runs `body` in a copy of this process, which must have only one thread.
  static Process fork(const std::function<int()>& body);

  Process(Process&& other) noexcept
      : pid_(std::exchange(other.pid_, 0)), end_(other.end_), tether_(std::move(other.tether_)) {}
  Process& operator=(Process&&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  void signal(int number) const;
  // Never waits.
  const std::optional<ProcessEnd>& ended();
  // Stopped by a signal, and not by a debugger.
  bool stopped() const;

 private:
  explicit Process(pid_t pid) : pid_(pid) {}

  pid_t pid_;
  std::optional<ProcessEnd> end_;
  std::array<Fd, 2> tether_;
};

// Signals as a descriptor to poll. It blocks them, and SIGPIPE, in this thread and in threads that
// start later, so make it before any other thread.
class Signals {
 public:
  explicit Signals(std::initializer_list<int> numbers);

  const Fd& fd() const { return fd_; }
  // Never waits.
  std::optional<int> next();

 private:
  Fd fd_;
};

// "SIGTERM".
std::string signal_name(int number);

}  // namespace backstay
