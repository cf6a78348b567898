#include "runtime/report/terminal.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <utility>
#include <vector>

#include "base/overloaded.h"
#include "base/units.h"

namespace backstay::report {
namespace {

constexpr std::size_t kStepsInAverage = 20;
constexpr double kSecondsBetweenDraws = 0.1;
constexpr const char* kRed = "\033[31m";
constexpr const char* kGreen = "\033[32m";
constexpr const char* kYellow = "\033[33m";
constexpr const char* kClearLine = "\r\033[K";

bool can_redraw(std::FILE* stream) {
  const char* kind = std::getenv("TERM");
  return isatty(fileno(stream)) == 1 && kind != nullptr && std::string_view(kind) != "dumb";
}

std::string describe(const Planned& plan) {
  const int copies = plan.slots + plan.replica_slots;
  return fmt::format(
      "state {} per node; {} slots{} take {}", format_bytes(plan.state_bytes), plan.slots,
      plan.replica_slots > 0 ? fmt::format(" and {} for replicas", plan.replica_slots) : "",
      format_bytes(plan.state_bytes * copies));
}

std::string describe(const Fault& fault) {
  constexpr std::size_t kMostListed = 8;
  std::string line =
      fmt::format("fault ({}): {} {}", name_of(fault.kind), culprit_of(fault), fault.reason);
  if (!fault.host.empty()) {
    line += "; host " + fault.host;
  }
  if (fault.waiting.size() > kMostListed) {
    line += fmt::format("; {} ranks wait for it", fault.waiting.size());
  } else if (!fault.waiting.empty()) {
    line += fmt::format("; waiting for it: {}", fmt::join(fault.waiting, ", "));
  }
  return fault.stack.empty() ? line : line + "; its stack is in the event log";
}

std::string describe(const Restored& restored) {
  std::vector<std::string_view> tiers;
  tiers.reserve(restored.sources.size());
  for (const ckpt::Tier tier : restored.sources) {
    tiers.push_back(name_of(tier));
  }
  const std::string origin =
      tiers.empty() ? "no checkpoint survived, so starting again from step 0"
                    : fmt::format("step {} from {}", restored.step, fmt::join(tiers, " + "));
  if (!restored.downtime) {
    return fmt::format("resumed: {}", origin);
  }
  return fmt::format("recovered in {}: {}, {} to redo", format_duration(*restored.downtime), origin,
                     format_count(restored.redone_steps, "step"));
}

}  // namespace

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  return text;
}

std::string with_commas(double number) {
  std::string digits = fmt::format("{:.0f}", number);
  for (std::size_t at = digits.size(); at > 3; at -= 3) {
    digits.insert(at - 3, 1, ',');
  }
  return digits;
}

Terminal::Terminal(Billing billing, std::FILE* stream)
    : billing_(std::move(billing)), stream_(stream), interactive_(can_redraw(stream)) {}

Terminal::~Terminal() {
  if (status_shown_) {
    std::fputs(kClearLine, stream_);
    std::fflush(stream_);
  }
}

void Terminal::show(const Event& event, double unix_time) {
  const auto ended = [this](const char* how, Step step) {
    return fmt::format("{} step {}; checkpoints are in {}", how, step, billing_.checkpoint_dir);
  };
  std::visit(
      Overloaded{
          [&](const StepDone& e) {
            if (billing_.tokens_per_step > 0) {
              show_step(e, unix_time);
            }
          },
          [&](const Committed& e) { show_commit(e); },
          [&](const Planned& e) {
            print(billing_.title);
            print(describe(e));
          },
          [&](const Waiting& e) {
            print(fmt::format("waiting for {} to join through {}",
                              format_count(e.nodes_missing, "more node"), billing_.checkpoint_dir));
          },
          [&](const FaultInjected& e) { print(fmt::format("injecting {}", name_of(e.kind))); },
          [&](const Fault& e) { print(describe(e), kRed); },
          [&](const Excluded& e) {
            print(fmt::format("host {} keeps failing, so it is left out for now", e.host), kYellow);
          },
          [&](const Resized& e) {
            print("going on with " + format_count(e.nodes, "node"), kYellow);
          },
          [&](const RolledBack& e) { print(describe(e), kYellow); },
          [&](const Restored& e) { print(describe(e), kGreen); },
          [&](const Warning& e) { print("warning: " + e.message, kYellow); },
          [&](const Stopping& e) { print(fmt::format("stopping ({}): saving first", e.reason)); },
          [&](const Stopped& e) {
            print(e.step == Step(0) ? "stopped with no step to save" : ended("stopped at", e.step));
          },
          [&](const Failed&) { draw(""); },
          [&](const Finished& e) {
            print(e.step == Step(0) ? "finished" : ended("finished", e.step), kGreen);
          },
          [](const auto&) {},
      },
      event);
}

void Terminal::show_step(const StepDone& step, double unix_time) {
  recent_steps_.push_back(step.duration);
  if (recent_steps_.size() > kStepsInAverage) {
    recent_steps_.pop_front();
  }
  if (step.step.value % billing_.log_interval == 0 || step.step == Step(1) ||
      step.step == billing_.last_step) {
    print(progress_line(step));
  } else if (!status_shown_ || unix_time - drawn_at_ >= kSecondsBetweenDraws) {
    draw(progress_line(step));
    drawn_at_ = unix_time;
  }
  for (const std::string set : {"validation", "test"}) {
    if (const auto loss = step.values.find(set + "_loss"); loss != step.values.end()) {
      print(fmt::format("{} loss {:.4f} at step {} (perplexity {:.4g})", set, loss->second,
                        step.step, std::exp(loss->second)));
    }
  }
}

void Terminal::show_commit(const Committed& commit) {
  if (commit.tier == ckpt::Tier::persistent) {
    print(fmt::format("saved step {} to the persistent tier", commit.step));
  }
  if (commit.skipped > 0 && behind_.insert(commit.tier).second) {
    print(fmt::format("warning: the {} tier can't keep up with its interval, so it skips steps",
                      name_of(commit.tier)),
          kYellow);
  }
}

std::string Terminal::progress_line(const StepDone& step) const {
  constexpr std::int64_t kBarWidth = 16;
  const Seconds mean =
      std::accumulate(recent_steps_.begin(), recent_steps_.end(), Seconds()) / recent_steps_.size();
  const std::int64_t total = billing_.last_step.value;
  const double done = std::min(1.0, static_cast<double>(step.step.value) / total);
  std::string line = fmt::format("step {:>{}}/{}", step.step, std::to_string(total).size(), total);
  if (step.loss) {
    line += fmt::format("  loss {:.4f}", *step.loss);
  }
  line += fmt::format("  {:>7} tok/s", with_commas(billing_.tokens_per_step / mean.count()));
  line +=
      fmt::format("  [{:-<{}}] {:3}%", std::string(static_cast<std::size_t>(done * kBarWidth), '#'),
                  kBarWidth, static_cast<int>(done * 100));
  if (step.step < billing_.last_step) {
    line += fmt::format("  {} left", format_duration(mean * (billing_.last_step - step.step)));
  }
  return line;
}

void Terminal::print(const std::string& line, const char* colour) {
  std::string text = printable(line);
  if (colour != nullptr && interactive_ && std::getenv("NO_COLOR") == nullptr) {
    text = colour + text + "\033[0m";
  }
  std::fprintf(stream_, "%s%s\n", std::exchange(status_shown_, false) ? kClearLine : "",
               text.c_str());
  std::fflush(stream_);
}

void Terminal::draw(const std::string& status) {
  if (!interactive_) {
    return;
  }
  // A line that wraps can't be redrawn.
  winsize size{};
  ioctl(fileno(stream_), TIOCGWINSZ, &size);
  const int width = size.ws_col > 0 ? size.ws_col - 1 : static_cast<int>(status.size());
  std::fprintf(stream_, "%s%.*s", kClearLine, width, status.c_str());
  std::fflush(stream_);
  status_shown_ = !status.empty();
}

}  // namespace backstay::report
