// A lagging device as a back end, so that real jobs take the GPU's path through the trainer. Files
// in the job's working folder steer it:
//
//   wrong      while it exists, SwiGLU is miscomputed
//   sticky     the first rank to delete it has an error that doesn't go away
//   torn       the first rank to delete it gets a wrong bit in a snapshot
//   slow       steps start late, and copies to slots take longer still and note their ends in it
//
// It appends to two: `opened` gets each device's index and process, and `profiled` a digit a step.

#include <unistd.h>

#include <fstream>
#include <thread>

#include "base/clock.h"
#include "kernels/backend.h"
#include "tests/kernels/lagging_device.h"

namespace backstay::kernels {
namespace {

void before_operator(Operator& op) {
  if (auto* activate = std::get_if<Activate>(&op);
      activate != nullptr && access("wrong", F_OK) == 0) {
    activate->rows -= 1;
  }
  if (std::holds_alternative<Attention>(op) && unlink("sticky") == 0) {
    throw Error("an illegal memory access was encountered");
  }
}

void after_download(MutableBytes copied, bool pinned) {
  if (pinned && unlink("torn") == 0) {
    copied[copied.size() / 2] ^= std::byte{4};
  }
  if (pinned && access("slow", F_OK) == 0) {
    std::this_thread::sleep_for(Seconds(1));
    std::ofstream("slow", std::ios::app) << fmt::format("{} {}\n", getpid(), unix_seconds());
  }
}

// The training thread calls this as each step starts.
void set_profiling(bool on) {
  if (access("slow", F_OK) == 0) {
    std::this_thread::sleep_for(Seconds(0.2));
  }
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
