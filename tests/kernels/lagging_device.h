#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "kernels/device.h"

namespace backstay::kernels {

// Ways for a lagging device to go wrong, and to be watched. Its streams' threads call the first
// two.
struct Quirks {
  // May change an operator before it runs. An Error that it throws is sticky.
  std::function<void(Operator&)> before_operator = [](Operator&) {};
  std::function<void(MutableBytes copied, bool pinned)> after_download = [](MutableBytes, bool) {};
  std::function<void(bool on)> set_profiling = [](bool) {};
};

// The CPU's operators and collectives, behind the rules of a GPU. Each stream is a thread that
// sleeps at random before its work, and the seed makes some streams far slower than others. Copies
// and the optimizer fail on memory of the wrong side.
std::unique_ptr<Device> create_lagging_device(std::uint64_t seed, Quirks quirks = {});

}  // namespace backstay::kernels
