#pragma once

#include <memory>
#include <string>

#include "kernels/device.h"

namespace backstay::kernels {

// One kind of device. It lives as long as the process.
class Backend {
 public:
  virtual ~Backend() = default;

  // How many such devices the machine has: at least one.
  virtual int count() const = 0;
  // Opens device `index` modulo count(). Throws InputError, saying why, if it cannot be used.
  virtual std::unique_ptr<Device> open(int index) = 0;
};

// Loads "cpu" or "cuda", and takes none of a device's memory. Throws InputError, saying why, if
// this machine or this build can't run it.
//
// The CUDA back end is the shared object that BACKSTAY_CUDA_BACKEND names, or else
// ../lib/libbackstay-cuda.so as seen from the program.
Backend& load_backend(const std::string& name);

}  // namespace backstay::kernels

// All that a back end's shared object exports. It throws as load_backend() does.
extern "C" [[gnu::visibility("default")]] backstay::kernels::Backend* backstay_backend();
