#include "kernels/backend.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "kernels/cpu/device.h"

namespace backstay::kernels {
namespace {

class CpuBackend final : public Backend {
 public:
  int count() const override { return 1; }
  std::unique_ptr<Device> open(int /*index*/) override { return cpu::create_device(); }
};

std::filesystem::path cuda_backend_path() {
  if (const char* chosen = std::getenv("BACKSTAY_CUDA_BACKEND")) {
    return chosen;
  }
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() /
         "lib/libbackstay-cuda.so";
}

Backend& load_cuda() {
  const std::filesystem::path path = cuda_backend_path();
  if (!std::filesystem::exists(path)) {
    throw InputError(
        "cannot use a GPU: there is no CUDA back end at {}. Build with nvcc on the PATH, or give "
        "--device cpu",
        path.native());
  }
  // Never closed: NVIDIA's libraries leave threads and exit handlers behind.
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = library == nullptr ? nullptr : dlsym(library, "backstay_backend");
  if (entry == nullptr) {
    throw InputError(
        "cannot use a GPU: {}. Put CUDA 13, cuDNN 9 and NCCL 2 on LD_LIBRARY_PATH, or give "
        "--device cpu",
        dlerror());
  }
  return *reinterpret_cast<decltype(&backstay_backend)>(entry)();
}

}  // namespace

Backend& load_backend(const std::string& name) {
  if (name == "cuda") {
    return load_cuda();
  }
  if (name != "cpu") {
    throw InputError("there is no device '{}'; choose cpu or cuda", name);
  }
  static CpuBackend backend;
  return backend;
}

}  // namespace backstay::kernels
