#include "runtime/cli/monitor_commands.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "ckpt/catalog.h"
#include "ckpt/open_store.h"
#include "runtime/agent/job_folder.h"
#include "runtime/cli/operator_commands.h"
#include "runtime/coordinator/office.h"
#include "runtime/report/account_views.h"
#include "runtime/report/event_log.h"
#include "runtime/report/ledger.h"
#include "runtime/report/status_views.h"

namespace backstay::cli {
namespace {

namespace fs = std::filesystem;

using report::JobState;

constexpr Seconds kWatchPeriod{1};

void print(const std::string& text) {
  write_all(Fd(dup(STDOUT_FILENO)), bytes_of(text), "the standard output");
}

// Asks the coordinator if there is one, and otherwise goes by the log and the store.
class Lookout {
 public:
  explicit Lookout(const std::string& job_dir)
      : job_dir_(job_dir), location_(agent::store_location_of(job_dir)) {}

  report::Sighting look() {
    const std::string job = report::job_name_of(job_dir_ / report::kEventLogName);
    try {
      if (const auto answer = ask_for_status(job_dir_)) {
        return {job, report::decode_status(*answer), true};
      }
      const report::Account& log = read_log();
      return {job, at_rest(log.status), false, log.failure};
    } catch (const Error& error) {
      return {job, read_log().status, false,
              fmt::format("by its event log alone: {}", error.what())};
    }
  }

 private:
  const report::Account& read_log() {
    const fs::path log = job_dir_ / report::kEventLogName;
    std::error_code missing;
    if (const auto size = fs::file_size(log, missing); !account_ || size != log_size_) {
      account_ = report::account_for(log);
      log_size_ = size;
    }
    return *account_;
  }

  report::Status at_rest(report::Status status) const {
    status.state = status.state < JobState::stopped ? JobState::not_running : status.state;
    status.agents.clear();
    status.newest = {std::nullopt, std::nullopt, status.newest[2], std::nullopt};
    const auto store = ckpt::open_store(location_);
    std::vector<ckpt::Entry> entries = ckpt::list_checkpoints(*store);
    std::erase_if(entries, [](const ckpt::Entry& entry) { return entry.lacks_pieces; });
    const std::vector<ckpt::ManifestHead> heads = ckpt::heads_of(entries);
    const ckpt::Lineage line = coordinator::Office(*store).history().latest(
        heads.empty() ? ckpt::Lineage() : heads.back().lineage);
    for (const ckpt::ManifestHead& head : heads) {
      if (line.contains(head.checkpoint)) {
        status.newest.back() = head.checkpoint.step;
      }
    }
    // The log may be another node's.
    status.step = std::max(status.step, status.newest.back().value_or(Step(0)));
    return status;
  }

  fs::path job_dir_;
  std::string location_;
  std::optional<report::Account> account_;
  std::uintmax_t log_size_ = 0;
};

void write_page(const report::Account& account, const fs::path& job_dir, const fs::path& path) {
  std::error_code absent;
  if (equivalent(path, job_dir, absent) ||
      equivalent(path, job_dir / report::kEventLogName, absent) ||
      equivalent(path, job_dir / agent::kStoreLocationName, absent)) {
    throw InputError("--html {} would write over what the report is made from", path.native());
  }
  try {
    write_all(open_file(path, O_WRONLY | O_CREAT | O_TRUNC), bytes_of(report::as_page(account)),
              path.native());
  } catch (const Error& error) {
    throw InputError("--html: {}", error.what());
  }
}

}  // namespace

ExitStatus run_report(const MonitorFlags& flags) {
  const report::Account account = report::account_for(flags.job_dir);
  if (flags.page) {
    write_page(account, flags.job_dir, *flags.page);
  }
  print(flags.json ? report::as_json(account) : report::as_text(account));
  return ExitStatus::finished;
}

ExitStatus run_status(const MonitorFlags& flags) {
  const char* const between = isatty(STDOUT_FILENO) == 1 ? "\033[H\033[2J" : "\n";
  for (Lookout lookout(flags.job_dir);; std::this_thread::sleep_for(kWatchPeriod)) {
    const report::Sighting sighting = lookout.look();
    print(flags.json ? report::as_json(sighting, flags.watch ? -1 : 2)
                     : (flags.watch ? between : "") + report::as_text(sighting));
    const JobState state = sighting.status.state;
    if (!flags.watch || state == JobState::finished || state == JobState::failed) {
      return ExitStatus::finished;
    }
  }
}

}  // namespace backstay::cli
