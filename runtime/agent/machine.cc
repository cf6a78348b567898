#include "runtime/agent/machine.h"

#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace backstay::agent {
namespace {

namespace fs = std::filesystem;

// The number after `key` in a file of "key number" lines, or 0.
std::uint64_t field(const fs::path& file, const std::string& key) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(key + " ")) {
      return std::strtoull(&line[key.size()], nullptr, 10);
    }
  }
  return 0;
}

// The number that is word `index` of a file. 0 if the file is missing or says "max".
std::int64_t number_in(const fs::path& file, int index = 0) {
  std::ifstream words(file);
  std::int64_t number = 0;
  for (int skipped = 0; skipped <= index; ++skipped) {
    words >> number;
  }
  return words ? number : 0;
}

// Our cgroups for a controller, of either version, and all above them.
std::vector<fs::path> cgroups_of(const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream lines("/proc/self/cgroup");
  std::string controllers;
  for (std::string path; std::getline(lines, path, ':') && std::getline(lines, controllers, ':') &&
                         std::getline(lines, path);) {
    if (controllers.empty() ||
        ("," + controllers + ",").find("," + controller + ",") != std::string::npos) {
      folders.push_back(fs::path("/sys/fs/cgroup") / controllers);
      for (const fs::path& part : fs::path(path).relative_path()) {
        folders.push_back(folders.back() / part);
      }
    }
  }
  return folders;
}

}  // namespace

std::uint64_t installed_memory() {
  return field("/proc/meminfo", "MemTotal:") * kKiB;
}

std::uint64_t available_memory() {
  std::uint64_t available = field("/proc/meminfo", "MemAvailable:") * kKiB;
  for (const fs::path& group : cgroups_of("memory")) {
    const std::uint64_t limit =
        std::max(number_in(group / "memory.max"), number_in(group / "memory.limit_in_bytes"));
    const fs::path stat = group / "memory.stat";
    // The page cache gives way, so it doesn't count as used.
    const std::uint64_t used = std::max(field(stat, "anon") + field(stat, "shmem"),
                                        field(stat, "total_rss") + field(stat, "total_shmem"));
    if (limit > 0) {
      available = std::min(available, limit - std::min(limit, used));
    }
  }
  return available;
}

int available_cores() {
  cpu_set_t allowed;
  std::int64_t cores =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  for (const fs::path& group : cgroups_of("cpu")) {
    const auto quota =
        std::max(number_in(group / "cpu.max"), number_in(group / "cpu.cfs_quota_us"));
    const auto period =
        std::max(number_in(group / "cpu.max", 1), number_in(group / "cpu.cfs_period_us"));
    if (quota > 0 && period > 0) {
      cores = std::min(cores, std::max<std::int64_t>(1, quota / period));
    }
  }
  return static_cast<int>(cores);
}

}  // namespace backstay::agent
