#pragma once

#include "kernels/device.h"

namespace backstay::kernels {

// Runs every operator on small inputs of `type`, on `device` and on the CPU. Throws InputError,
// naming the operator, if the results differ by more than rounding explains.
void self_check(Device& device, DType type);

}  // namespace backstay::kernels
