#include "runtime/train/gpu_presence.h"

#include <algorithm>
#include <string>

#include "base/visible_gpus.h"

namespace backstay::train {

int count_gpus(const std::filesystem::path& devices) {
  std::error_code unreadable;
  const std::filesystem::directory_iterator files(devices, unreadable);
  const auto present =
      std::count_if(begin(files), end(files), [](const std::filesystem::directory_entry& file) {
        const std::string name = file.path().filename();
        return name.substr(0, name.find_first_of("0123456789")) == "nvidia" && name != "nvidia";
      });
  const auto visible = visible_gpus();
  return static_cast<int>(visible ? std::min(present, std::ssize(*visible)) : present);
}

}  // namespace backstay::train
