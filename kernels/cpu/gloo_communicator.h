#pragma once

#include <map>
#include <memory>
#include <string>

#include "kernels/communicator.h"
#include "kernels/cpu/gloo_transport.h"

namespace backstay::kernels::cpu {

// Makes communicators over Gloo. It keeps Gloo's thread, which takes up to 10 ms to stop, from one
// to the next. Not thread-safe.
class GlooNetwork {
 public:
  std::unique_ptr<Communicator> create_communicator(const Membership& membership);

 private:
  std::map<std::string, std::shared_ptr<gloo::transport::Device>> devices_;
};

}  // namespace backstay::kernels::cpu
