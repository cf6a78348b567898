#pragma once

#include "kernels/cuda/queue.h"
#include "kernels/operators.h"

namespace backstay::kernels::cuda {

// A product as cuBLASLt takes it. A bias has the type of `out`.
//
// Unless `op.fp8` is off, both operands are e4m3 with the depth innermost, and the depth is whole
// blocks. The scales of runs are [blocks of the depth, rows or columns]. Those of tiles are
// [blocks of the columns, blocks of the depth rounded up to a multiple of 4].
struct Operands {
  Matmul op;
  const float* left_scales = nullptr;
  const float* right_scales = nullptr;
};

// Queues the work that makes them, in the queue's scratch memory, for a GPU of this major compute
// capability. Where cuBLASLt has no blockwise FP8 product, it gets the same numbers in 16 bits.
Operands prepare(const Matmul& op, int major, Queue& queue);

}  // namespace backstay::kernels::cuda
