#include "tests/kernels/test_devices.h"

#include <cstdlib>

#include "kernels/backend.h"
#include "kernels/random.h"
#include "tests/kernels/emulation/device.h"
#include "tests/kernels/lagging_device.h"

namespace backstay::kernels {

std::unique_ptr<Device> open_test_device(const std::string& name, int index) {
  constexpr std::string_view kLagging = "lagging";
  if (name.starts_with(kLagging)) {
    return create_lagging_device(mix(std::atoi(&name[kLagging.size()]), index));
  }
  return name == "emulated" ? create_emulated_device() : load_backend(name).open(index);
}

std::string why_absent(const std::string& name, int count) try {
  if (name == "cuda" && load_backend(name).count() < count) {
    return fmt::format("this case needs {} GPUs", count);
  }
  return "";
} catch (const InputError& error) {
  return error.what();
}

}  // namespace backstay::kernels
