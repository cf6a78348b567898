#pragma once

#include <cstdlib>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

namespace backstay {

constexpr const char* kVisibleGpusVariable = "CUDA_VISIBLE_DEVICES";

// The numbers or UUIDs that the variable lists, or nothing if it isn't set. As for CUDA, an empty
// or negative entry ends the list.
inline std::optional<std::vector<std::string>> visible_gpus() {
  const char* const list = std::getenv(kVisibleGpusVariable);
  if (list == nullptr) {
    return std::nullopt;
  }
  std::vector<std::string> names;
  std::istringstream entries(list);
  for (std::string name; std::getline(entries, name, ',') && !name.empty() && name[0] != '-';) {
    names.push_back(name);
  }
  return names;
}

}  // namespace backstay
