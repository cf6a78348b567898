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

// Standard output and error. One that isn't open stays as ours is.
using Outputs = std::array<Fd, 2>;

// Owns a child process, which is killed when this object or the thread that made it goes.
class Process {
 public:
  // A program that reads our terminal is stopped, unless it has a session of its own.
  enum class Terminal { ours, none };

  // Runs a program in a process group of its own, with no signals blocked, with `settings`
  // ("NAME=value") in the environment, and with `inherited` open. The whole group is killed when
  // this object or this process goes.
  static Process spawn(const std::vector<std::string>& arguments,
                       const std::vector<std::string>& settings, const Fd& inherited,
                       Terminal terminal = Terminal::ours, const Outputs& outputs = {});
  // Runs a program that calls daemon(3), so that it outlives this process and is not its child.
  static void detach(const std::vector<std::string>& arguments, const Fd& inherited);
  // Takes over a descendant that leads a process group and has become our child. See
  // take_orphans().
  static Process adopt(pid_t pid);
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
  explicit Process(pid_t pid);

  pid_t pid_;
  std::optional<ProcessEnd> end_;
  std::array<Fd, 2> tether_;
};

// Makes this process the parent of its descendants whose own parents die.
void take_orphans();
// Collects those that have ended, unless a Process owns them or they are of our own group.
void bury_orphans();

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
