#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/error.h"

// `backstay ckpt ...`. These only read, and print their results on standard output.
namespace backstay::cli {

struct CkptFlags {
  std::string dir;
  std::optional<std::int64_t> step;
  bool json = false;
};

ExitStatus run_ls(const CkptFlags& flags);
// Reads every byte of every committed checkpoint. Fails if any file is damaged or missing.
ExitStatus run_verify(const CkptFlags& flags);
ExitStatus run_digest(const CkptFlags& flags);

}  // namespace backstay::cli
