#include "runtime/agent/job_folder.h"

#include <fcntl.h>

#include "ckpt/posix_store.h"
#include "runtime/report/event_log.h"

namespace backstay::agent {

void prepare_job_folder(const AgentOptions& options) {
  ckpt::create_folders(options.job_dir);
  open_file(options.job_dir / report::kEventLogName, O_WRONLY | O_CREAT | O_APPEND);
  // Every node writes the same line, and none empties the file first.
  const std::filesystem::path path = options.job_dir / kStoreLocationName;
  write_all(open_file(path, O_WRONLY | O_CREAT), bytes_of(options.store_location() + "\n"),
            path.native());
}

bool is_another_jobs_folder(const AgentOptions& options) {
  std::error_code absent;
  // It is empty for a moment, while a node of this job writes it.
  return exists(options.job_dir / kStoreLocationName, absent) &&
         !store_location_of(options.job_dir).empty() &&
         store_location_of(options.job_dir) != options.store_location();
}

std::string store_location_of(const std::filesystem::path& job_dir) try {
  const std::string text = read_file(job_dir / kStoreLocationName);
  return text.substr(0, text.find('\n'));
} catch (const Error& error) {
  throw InputError("{} is no job's folder ({}). Give <log-dir>/<job-name>", job_dir.native(),
                   error.what());
}

}  // namespace backstay::agent
