#pragma once

#include <filesystem>

namespace backstay::cli {

// Where a job keeps its persistent checkpoints unless it is told otherwise.
inline std::filesystem::path default_checkpoint_dir(const std::filesystem::path& job_dir,
                                                    const std::filesystem::path& job_name) {
  return job_dir / "checkpoints" / job_name;
}

}  // namespace backstay::cli
