#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"

namespace backstay::cli {

// What became of one configuration.
struct Trial {
  std::string name;
  // Empty if it was timed.
  std::string failure;
  std::int64_t ranks = 0;
  std::int64_t tokens_per_step = 0;
  // The mean of the steps after the first.
  Seconds step{};
  std::optional<double> loss;

  double tokens_per_second() const { return failure.empty() ? tokens_per_step / step.count() : 0; }
};

// The first steps in an event log, as it grows.
class StepWatch {
 public:
  // Passes over what the job's log has already.
  StepWatch(const std::filesystem::path& job_dir, std::int64_t steps);

  // Reads what is new, and returns whether all the steps have come.
  bool has_all();
  std::int64_t seen() const { return seen_; }
  // With at least two steps seen.
  void time(Trial& trial) const;

 private:
  std::filesystem::path path_;
  std::int64_t wanted_;
  std::uintmax_t offset_ = 0;
  std::int64_t seen_ = 0;
  Seconds timed_{};
  std::optional<double> loss_;
};

// The fastest first, and those that failed last.
void rank_trials(std::vector<Trial>& trials);

// These take ranked trials.
std::string table_of(const std::vector<Trial>& trials);
std::string csv_of(const std::vector<Trial>& trials);

// With a `?` for each control character.
std::string printable(std::string text);

}  // namespace backstay::cli
