#pragma once

// Stands in for CUDA's header, with as much of it as our kernels use, so that their source runs on
// the CPU. Launches run before they return, one block at a time.

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>

#define __host__
#define __device__
#define __global__
#define __shared__ static

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

struct dim3 {
  explicit dim3(unsigned x = 1) : x(x) {}
  unsigned x;
};

inline dim3 gridDim;
inline dim3 blockIdx;
inline dim3 threadIdx;

namespace backstay::kernels::emulation {

constexpr unsigned kWarp = 32;

// Runs every thread of every block. A thread runs until it must wait for others, and threads take
// their turns in an order that changes from block to block, so that a missing barrier shows. Aborts
// if they would wait for ever.
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);

// Waits for the caller's block, and returns whether any of its threads gave `true`.
bool meet_block(bool vote);
// Waits for the caller's warp, and returns the values that its lanes gave.
const std::uint64_t* meet_warp(std::uint64_t value);

}  // namespace backstay::kernels::emulation

inline int __syncthreads_or(bool vote) {
  return backstay::kernels::emulation::meet_block(vote);
}

inline void __syncthreads() {
  __syncthreads_or(false);
}

template <class Value>
Value __shfl_xor_sync(unsigned /*mask*/, Value value, int lanes) {
  using namespace backstay::kernels::emulation;
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  const unsigned other = threadIdx.x % kWarp ^ lanes;
  std::memcpy(&value, meet_warp(bits) + other, sizeof value);
  return value;
}

inline unsigned __ballot_sync(unsigned /*mask*/, bool vote) {
  using namespace backstay::kernels::emulation;
  const std::uint64_t* const votes = meet_warp(vote);
  unsigned bits = 0;
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    bits |= votes[lane] << lane;
  }
  return bits;
}

inline int __ffs(unsigned bits) {
  return __builtin_ffs(bits);
}

enum cudaError_t { cudaSuccess, cudaErrorMemoryAllocation };
using cudaStream_t = void*;

struct cudaLaunchConfig_t {
  dim3 gridDim{0};
  dim3 blockDim{0};
  cudaStream_t stream = nullptr;
};

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel,
                               Arguments... arguments) {
  backstay::kernels::emulation::run_grid(config->gridDim.x, config->blockDim.x,
                                         [&] { kernel(arguments...); });
  return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t) {
  std::memset(memory, value, bytes);
  return cudaSuccess;
}

// Full of NaNs, so that reading what was never written shows.
inline cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  *memory = std::malloc(bytes);
  return *memory == nullptr ? cudaErrorMemoryAllocation
                            : cudaMemsetAsync(*memory, 0xff, bytes, nullptr);
}

inline void cudaFree(void* memory) {
  std::free(memory);
}

inline cudaError_t cudaStreamSynchronize(cudaStream_t) {
  return cudaSuccess;
}

inline const char* cudaGetErrorString(cudaError_t) {
  return "out of memory";
}
