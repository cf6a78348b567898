#include "runtime/cli/progress_bar.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/units.h"

namespace backstay::cli {
namespace {

constexpr Seconds kPeriod{0.2};
constexpr int kCells = 20;
constexpr const char* kErase = "\r\x1b[K";

}  // namespace

ProgressBar::ProgressBar(std::string title, std::uint64_t total_bytes)
    : title_(std::move(title)), total_(total_bytes) {}

ProgressBar::~ProgressBar() {
  if (drawn_ != began_) {
    std::fputs(kErase, stderr);
  }
}

ckpt::Meter ProgressBar::meter() {
  return [this, on_terminal = isatty(STDERR_FILENO) == 1](std::uint64_t bytes) {
    done_ = std::min(total_, done_ + bytes);
    if (on_terminal && done_ > 0 && now() - drawn_ >= kPeriod) {
      draw();
    }
  };
}

void ProgressBar::draw() {
  drawn_ = now();
  const double share = static_cast<double>(done_) / total_;
  const Seconds spent = drawn_ - began_;
  const std::string line =
      fmt::format("{} [{:<{}}] {:3.0f}% of {}, {}/s, {} left", title_,
                  std::string(static_cast<std::size_t>(share * kCells), '#'), kCells, 100 * share,
                  format_bytes(total_), format_bytes(done_ / spent.count()),
                  format_duration(spent / share - spent));
  // A line that wraps can't be erased.
  winsize size{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  fmt::print(stderr, "{}{}", kErase, line.substr(0, size.ws_col > 0 ? size.ws_col - 1 : 79));
}

}  // namespace backstay::cli
