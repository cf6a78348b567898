#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/ids.h"

// `backstay ckpt ...`. Results go to standard output. Each may run beside the checkpoints' job.
namespace backstay::cli {

struct CkptFlags {
  std::string dir;
  std::optional<Step> step;
  bool json = false;

  bool repair = false;
  std::vector<std::string> repair_from;
  bool unpin = false;
  std::string other_dir;
  std::optional<Step> other_step;
  // What is exported to, or imported from.
  std::string file;
  // "safetensors", "hf", or empty.
  std::string format;
  std::uint64_t shard_bytes = 5'000'000'000;
  bool weights_only = false;
};

ExitStatus run_ls(const CkptFlags& flags);
ExitStatus run_show(const CkptFlags& flags);
ExitStatus run_digest(const CkptFlags& flags);
ExitStatus run_pin(const CkptFlags& flags);
// Reads every byte of every committed checkpoint. Fails if any file stays damaged or missing.
ExitStatus run_verify(const CkptFlags& flags);
// Fails if the two differ.
ExitStatus run_diff(const CkptFlags& flags);
ExitStatus run_export(const CkptFlags& flags);
ExitStatus run_import(const CkptFlags& flags);

}  // namespace backstay::cli
