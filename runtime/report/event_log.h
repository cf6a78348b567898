#pragma once

#include <filesystem>
#include <string>

#include "base/fd.h"
#include "runtime/report/event.h"

namespace backstay::report {

constexpr const char* kEventLogName = "events.jsonl";

// The name of the folder that a log is in.
std::string job_name_of(const std::filesystem::path& log);

// With U+FFFD in place of all that is not UTF-8.
std::string as_utf8(const std::string& text);

// One line of JSON, with its newline.
std::string to_json_line(const Event& event, double unix_time);

// Appends events to a job's log. Not thread-safe, and it may block on the file system.
class EventLog {
 public:
  explicit EventLog(const std::filesystem::path& job_dir) : path_(job_dir / kEventLogName) {}

  // Never throws: a log that can't be written gets a warning, and is tried again with each event.
  void append(const Event& event, double unix_time);

 private:
  void open();

  std::filesystem::path path_;
  Fd file_;
  bool failing_ = false;
};

}  // namespace backstay::report
