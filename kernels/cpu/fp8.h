#pragma once

#include "kernels/operators.h"

namespace backstay::kernels::cpu {

// Writes what a product's operands are worth in FP8, their scales included, laid out as they are.
// bf16 holds these numbers exactly.
void round_to_fp8(const Matmul& op, Array left, Array right);

}  // namespace backstay::kernels::cpu
