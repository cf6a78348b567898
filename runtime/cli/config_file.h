#pragma once

#include <map>
#include <string>
#include <vector>

namespace backstay::cli {

// What a file says, with its variables filled in. docs/configuration.md has the forms.
struct ConfigFile {
  struct Entry {
    // As it was written: "--num-layers" or "num_layers".
    std::string key;
    // "job.yaml:12"
    std::string origin;
    // None for a null.
    std::vector<std::string> values;
    bool is_list = false;
  };

  std::vector<Entry> entries;
  // These may be secrets, so no message may have them.
  std::map<std::string, std::string> environment;
};

constexpr const char* kFlagsSection = "MODEL_ARGS";
constexpr const char* kEnvironmentSection = "ENV_VARS";

// Throws InputError, with the line where there is one.
ConfigFile read_config_file(const std::string& path);

}  // namespace backstay::cli
