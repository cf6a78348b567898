// A lagging device as a back end, so that real jobs take the GPU's path through the trainer. Files
// in the job's working folder steer it:
//
//   wrong      while it exists, SwiGLU is miscomputed
//   sticky     the first rank to delete it has an error that doesn't go away
//   torn       the first rank to delete it gets a wrong bit in a snapshot
//
// It appends to two: `opened` gets each device's index and process, and `profiled` a digit a step.

#include <unistd.h>

#include <fstream>

#include "kernels/backend.h"
#include "tests/kernels/lagging_device.h"

namespace backstay::kernels {
namespace {

void before_operator(Operator& op) {
  if (auto* swiglu = std::get_if<SwiGlu>(&op); swiglu != nullptr && access("wrong", F_OK) == 0) {
    swiglu->rows -= 1;
  }
  if (std::holds_alternative<Attention>(op) && unlink("sticky") == 0) {
    throw Error("an illegal memory access was encountered");
  }
}

void after_download(MutableBytes copied, bool pinned) {
  if (pinned && unlink("torn") == 0) {
    copied[copied.size() / 2] ^= std::byte{4};
  }
}

void set_profiling(bool on) {
  std::ofstream("profiled", std::ios::app) << on;
}

class LaggingBackend final : public Backend {
 public:
  int count() const override { return 8; }
  std::unique_ptr<Device> open(int index) override {
    std::ofstream("opened", std::ios::app) << fmt::format("{} {}\n", index, getpid());
    return create_lagging_device(index, {before_operator, after_download, set_profiling});
  }
};

}  // namespace
}  // namespace backstay::kernels

backstay::kernels::Backend* backstay_backend() {
  static backstay::kernels::LaggingBackend backend;
  return &backend;
}
