#pragma once

#include <cstdint>
#include <string>

#include "base/clock.h"
#include "ckpt/store.h"

namespace backstay::cli {

// A line on standard error, if that is a terminal and the work takes more than a moment. The line
// is erased with this.
class ProgressBar {
 public:
  ProgressBar(std::string title, std::uint64_t total_bytes);
  ProgressBar(const ProgressBar&) = delete;
  ~ProgressBar();

  // Valid for as long as this is.
  ckpt::Meter meter();

 private:
  void draw();

  std::string title_;
  std::uint64_t total_;
  std::uint64_t done_ = 0;
  Instant began_ = now();
  Instant drawn_ = began_;
};

}  // namespace backstay::cli
