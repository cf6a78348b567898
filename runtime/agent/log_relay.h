#pragma once

#include <filesystem>
#include <future>
#include <list>
#include <stop_token>
#include <string>

#include "base/ids.h"
#include "base/process.h"
#include "runtime/agent/options.h"

namespace backstay::agent {

// Takes ranks' output to their log files and the console. Other threads do all that touches the log
// folder, so no call blocks but the destructor, which passes on what is left.
class LogRelay {
 public:
  LogRelay(ScriptLogs logs, std::string role) : logs_(std::move(logs)), role_(std::move(role)) {}
  ~LogRelay() { stop_.request_stop(); }

  // Has <attempt>/<rank> made, and returns where the rank is to write.
  Outputs open(const std::filesystem::path& attempt, Rank rank, int local_rank);

 private:
  const ScriptLogs logs_;
  const std::string role_;
  std::stop_source stop_;
  std::list<std::future<void>> threads_;
};

}  // namespace backstay::agent
