#pragma once

#include <optional>
#include <string>

#include "runtime/cli/checkpoint_dir.h"
#include "runtime/cli/job_flags.h"
#include "runtime/train/options.h"

namespace backstay::cli {

// The flags that say what a training job starts from, as they were typed.
struct LoadFlags {
  std::string dir;
  std::optional<std::int64_t> step;
  bool finetune = false;
  // Takes the place of `dir`, with `finetune`, where that is unset or the job's own.
  std::string pretrained_dir;
  bool allow_model_change = false;
  bool allow_data_change = false;
};

// Whether the folder or URL has one that was committed.
bool has_checkpoint(const std::string& dir);
// For folders or URLs, however they are spelled.
bool is_same_place(const std::string& one, const std::string& other);

// The checkpoint that a training job will start from: its own newest, another's, or none.
class StartingPoint {
 public:
  // `job` need have only its name and folders. Only reads. Throws InputError.
  StartingPoint(const agent::AgentOptions& job, const JobFlags& flags, const LoadFlags& load);

  // Has the checkpoint stand in for the flags that weren't given.
  void bequeath(train::TrainOptions& training) const;
  // Records in the job what it may resume from, and throws InputError if it can't start from
  // another's checkpoint.
  void bind(agent::AgentOptions& job) const;
  // Copies another's checkpoint into the job's persistent folder.
  void seed(const agent::AgentOptions& job) const;

 private:
  void look_at_own_folder(const agent::AgentOptions& job);
  void find_source();
  bool takes_only_weights() const;

  LoadFlags load_;
  // `load_.dir` names the job's own folder.
  bool loads_own_ = false;
  bool has_history_ = false;
  bool began_with_import_ = false;
  std::optional<StoredCheckpoint> source_;
  // Of the source, or of the job's own newest.
  std::optional<ckpt::ManifestHead> head_;
};

}  // namespace backstay::cli
