#pragma once

#include <fmt/format.h>

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "tests/simulation/random.h"
#include "tests/simulation/task.h"

namespace backstay::simulation {

// The period of every process's own timer. It is within a WatchClock's longest gap.
constexpr Seconds kTick{0.24};

// A machine, and the ends of the troubles that it has.
struct Host {
  int number = 0;
  std::string name;
  bool powered = true;
  Instant frozen_until;
  Instant storeless_until;
  // Until then, some of its copies and manifests fail.
  Instant flaky_until;
};

// Nothing that a process has scheduled happens once it is dead, or while its host is frozen.
struct Process {
  Host& host;
  bool alive = true;
  // It went with its host's power, so nobody was told.
  bool vanished = false;
};

// Simulated time, and the only source of chance.
class Loop {
 public:
  struct Sleep {
    bool await_ready() const { return false; }
    void await_suspend(std::coroutine_handle<> sleeper) const {
      loop.after(process, time, [sleeper] { sleeper.resume(); });
    }
    void await_resume() const {}

    Loop& loop;
    const Process& process;
    Seconds time;
  };

  Loop(Random random, bool tracing) : random(random), tracing_(tracing) {}

  Instant now() const { return now_; }
  void after(const Process& process, Seconds delay, std::function<void()> work);
  Sleep sleep(const Process& process, Seconds time) { return {*this, process, time}; }
  // Runs a task up to its first wait, and keeps it.
  void spawn(Task<> task);
  // Moves on to the next event. There must be one.
  void step();

  bool tracing() const { return tracing_; }
  template <class... Args>
  void trace(const Host& host, fmt::format_string<Args...> format, Args&&... args) const {
    if (tracing_) {
      print(host, fmt::format(format, std::forward<Args>(args)...));
    }
  }

  Random random;

 private:
  struct Event {
    Instant at;
    std::uint64_t order;
    const Process* process;
    std::function<void()> work;
  };

  static bool is_later(const Event& left, const Event& right);
  void print(const Host& host, const std::string& line) const;

  bool tracing_;
  Instant now_;
  std::uint64_t scheduled_ = 0;
  std::vector<Event> events_;
  std::vector<Task<>> tasks_;
};

// A condition variable for one waiter.
class Bell {
 public:
  Bell(Loop& loop, const Process& process) : loop_(loop), process_(process) {}

  void ring();

  bool await_ready() const { return false; }
  void await_suspend(std::coroutine_handle<> waiter) { waiter_ = waiter; }
  void await_resume() const {}

 private:
  Loop& loop_;
  const Process& process_;
  std::coroutine_handle<> waiter_;
};

// A thread that takes tasks in order.
class Worker {
 public:
  Worker(Loop& loop, const Process& process) : bell_(loop, process) { loop.spawn(run()); }

  void post(Task<> task);
  // With the one that is under way.
  std::size_t backlog() const { return tasks_.size(); }

 private:
  Task<> run();

  Bell bell_;
  std::deque<Task<>> tasks_;
};

}  // namespace backstay::simulation
