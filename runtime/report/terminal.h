#pragma once

#include <cstdint>
#include <cstdio>
#include <deque>
#include <set>
#include <string>

#include "runtime/report/event.h"
#include "runtime/report/outputs.h"

namespace backstay::report {

// What is told of a job beyond its events, and where.
struct Billing {
  // The first line that is printed.
  std::string title;
  // Where the persistent checkpoints are.
  std::string checkpoint_dir;
  Step last_step;
  // 0 for a script, which shows its own progress.
  std::int64_t tokens_per_step = 0;
  // Steps between the lines that stay on the screen.
  std::int64_t log_interval = 10;
  Outputs outputs;
  // When the command began.
  double launched = unix_seconds();
};

// Text from a user's program, with nothing left in it that could drive a terminal.
std::string printable(std::string text);
// "12,345".
std::string with_commas(double number);

// A job's story for a person. On a terminal the last line is redrawn as steps pass. Not
// thread-safe, and it may block on its stream.
class Terminal {
 public:
  Terminal(Billing billing, std::FILE* stream);
  ~Terminal();

  void show(const Event& event, double unix_time);

 private:
  void show_step(const StepDone& step, double unix_time);
  void show_commit(const Committed& commit);
  std::string progress_line(const StepDone& step) const;
  void print(const std::string& line, const char* colour = nullptr);
  void draw(const std::string& status);

  Billing billing_;
  std::FILE* stream_;
  bool interactive_;
  bool status_shown_ = false;
  double drawn_at_ = 0;
  std::deque<Seconds> recent_steps_;
  std::set<ckpt::Tier> behind_;
};

}  // namespace backstay::report
