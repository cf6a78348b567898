#include "kernels/device.h"

#include "base/error.h"
#include "kernels/cpu/device.h"

namespace backstay::kernels {

std::vector<std::string> present_devices() {
  return {"cpu"};
}

std::unique_ptr<Device> open_device(const std::string& name) {
  if (name != "cpu") {
    throw InputError("there is no device '{}'; choose cpu", name);
  }
  return cpu::create_device();
}

}  // namespace backstay::kernels
