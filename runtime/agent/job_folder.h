#pragma once

#include <filesystem>
#include <string>

#include "runtime/agent/options.h"

// A job's own folder, which has its event log and says where its persistent tier is.
namespace backstay::agent {

constexpr const char* kStoreLocationName = "store";

void prepare_job_folder(const AgentOptions& options);

// Whether the folder is already that of a job with another persistent tier.
bool is_another_jobs_folder(const AgentOptions& options);

// Throws InputError if no job has run there.
std::string store_location_of(const std::filesystem::path& job_dir);

}  // namespace backstay::agent
