#include "kernels/cuda/queue.h"

#include "base/error.h"
#include "base/units.h"

namespace backstay::kernels::cuda {

void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) {
    throw Error("cannot {} on the GPU: {} (CUDA error {})", action, cudaGetErrorString(status),
                static_cast<int>(status));
  }
}

DeviceMemory allocate_memory(std::size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    throw InputError(
        "the GPU has no room for another {}; choose a smaller --micro-batch-size or model, or "
        "more ranks",
        format_bytes(bytes));
  }
  check(status, "allocate memory");
  return DeviceMemory(memory);
}

void* Queue::scratch(std::size_t bytes) {
  if (bytes > scratch_bytes_) {
    check(cudaStreamSynchronize(stream_), "finish the queued work");
    scratch_.reset();
    scratch_ = allocate_memory(bytes);
    scratch_bytes_ = bytes;
  }
  return scratch_.get();
}

}  // namespace backstay::kernels::cuda
