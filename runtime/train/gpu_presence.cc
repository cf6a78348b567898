#include "runtime/train/gpu_presence.h"

#include <algorithm>
#include <cstdlib>
#include <string>

namespace backstay::train {

int count_gpus(const std::filesystem::path& devices) {
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && (*visible == '\0' || *visible == '-')) {
    return 0;
  }
  std::error_code unreadable;
  const std::filesystem::directory_iterator files(devices, unreadable);
  const auto present =
      std::count_if(begin(files), end(files), [](const std::filesystem::directory_entry& file) {
        const std::string name = file.path().filename();
        return name.substr(0, name.find_first_of("0123456789")) == "nvidia" && name != "nvidia";
      });
  const auto named =
      visible != nullptr ? 1 + std::ranges::count(std::string_view(visible), ',') : present;
  return static_cast<int>(std::min(present, named));
}

}  // namespace backstay::train
