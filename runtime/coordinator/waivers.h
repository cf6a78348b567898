#pragma once

#include <string>

#include "ckpt/manifest.h"

// What may differ between a job and the checkpoint that it goes on from.
namespace backstay::coordinator {

// Settings in a job's recipe. Each lifts one half of check_identity().
constexpr const char* kAllowModelChange = "--allow-model-change";
constexpr const char* kAllowDataChange = "--allow-data-change";

// Weights that no job has trained here, and so with no data to go on with.
bool is_import(const ckpt::ManifestHead& head);

// Throws InputError if the model or the data of the checkpoint in `place` is not the job's.
void check_identity(const ckpt::Recipe& stored, const ckpt::Recipe& job, const std::string& place);

}  // namespace backstay::coordinator
