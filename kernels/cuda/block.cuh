#pragma once

#include <cstdint>

#include "base/bytes.h"
#include "kernels/cuda/queue.h"
#include "kernels/scalar_math.h"

// How kernels are launched, and what the threads of a block do together.
namespace backstay::kernels::cuda {

using namespace scalar;

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffff;
// In every block of every kernel.
constexpr int kThreads = 256;

template <class... Parameters>
void launch(void (*kernel)(Parameters...), std::int64_t blocks, Queue& queue,
            std::type_identity_t<Parameters>... arguments) {
  if (blocks == 0) {
    return;
  }
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(kThreads);
  config.stream = queue.stream();
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

__device__ inline std::int64_t block_index() {
  return blockIdx.x;
}

__device__ inline int thread_in_block() {
  return threadIdx.x;
}

// Gives every thread all threads' values, combined in a fixed order. It is also a barrier.
template <class Value, class Combine>
__device__ Value reduce_block(Value value, Combine combine) {
  __shared__ Value of_warp[kThreads / kWarp];
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  // The previous call's results may still be being read.
  __syncthreads();
  if (thread_in_block() % kWarp == 0) {
    of_warp[thread_in_block() / kWarp] = value;
  }
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < kThreads / kWarp; ++warp) {
    value = combine(value, of_warp[warp]);
  }
  return value;
}

template <class Value>
__device__ Value block_sum(Value value) {
  return reduce_block(value, [](Value left, Value right) { return left + right; });
}

// Over all the block's threads, which must all call it.
__device__ inline Powers block_powers(Powers own) {
  const float most = reduce_block(own.most, [](float x, float y) { return fmaxf(x, y); });
  return {most, block_sum(own.total * exp(own.most - most))};
}

}  // namespace backstay::kernels::cuda
