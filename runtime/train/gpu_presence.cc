#include "runtime/train/gpu_presence.h"

#include <algorithm>
#include <cstdlib>
#include <string>

namespace backstay::train {

bool has_gpu(const std::filesystem::path& devices) {
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && (*visible == '\0' || *visible == '-')) {
    return false;
  }
  std::error_code unreadable;
  const std::filesystem::directory_iterator files(devices, unreadable);
  return std::any_of(begin(files), end(files), [](const std::filesystem::directory_entry& file) {
    const std::string name = file.path().filename();
    return name.substr(0, name.find_first_of("0123456789")) == "nvidia" && name != "nvidia";
  });
}

}  // namespace backstay::train
