#pragma once

#include "kernels/device.h"

namespace backstay::kernels {

// Runs every operator on small inputs of `type`, on `device` and on the CPU. Throws InputError,
// naming the operator, if the results differ by more than rounding explains.
// FP8 products are among them if `fp8`.
void self_check(Device& device, DType type, bool fp8 = false);

}  // namespace backstay::kernels
