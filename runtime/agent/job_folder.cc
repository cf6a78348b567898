#include "runtime/agent/job_folder.h"

#include <fcntl.h>

#include "ckpt/posix_store.h"
#include "runtime/report/event_log.h"

namespace backstay::agent {
namespace {

constexpr const char* kLocationName = "store";

}  // namespace

void prepare_job_folder(const AgentOptions& options) {
  ckpt::create_folders(options.job_dir);
  open_file(options.job_dir / report::kEventLogName, O_WRONLY | O_CREAT | O_APPEND);
  // Every node writes the same line, and none empties the file first.
  const std::filesystem::path path = options.job_dir / kLocationName;
  write_all(open_file(path, O_WRONLY | O_CREAT), bytes_of(options.store_location() + "\n"),
            path.native());
}

std::string store_location_of(const std::filesystem::path& job_dir) try {
  const std::string text = read_file(job_dir / kLocationName);
  return text.substr(0, text.find('\n'));
} catch (const Error& error) {
  throw InputError("{} is no job's folder ({}). Give <log-dir>/<job-name>", job_dir.native(),
                   error.what());
}

}  // namespace backstay::agent
