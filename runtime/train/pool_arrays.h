#pragma once

#include <cstdint>

#include "kernels/operators.h"
#include "runtime/train/parallel/layout.h"

namespace backstay::train {

// A pool's working weights and fp32 gradients on the device, with one equal run for each holder.
struct PoolArrays {
  Circle holders = Circle::sliced;
  kernels::Array weights;
  kernels::Array gradients;
  // The pool's parameters end here.
  std::int64_t end = 0;
  std::int64_t run_size = 0;
  // Where this rank's run starts.
  std::int64_t first = 0;
};

}  // namespace backstay::train
