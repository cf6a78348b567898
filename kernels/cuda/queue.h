#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>
#include <type_traits>

namespace backstay::kernels::cuda {

// The major compute capabilities that have kernels of their own.
constexpr int kHopper = 9;
constexpr int kBlackwell = 10;

// Throws "cannot <action> on the GPU: <why>".
void check(cudaError_t status, const char* action);

template <auto destroy>
struct Destroyer {
  // After a sticky error every call fails, and the process is about to end.
  void operator()(auto* handle) const { destroy(handle); }
};

// Owns a handle from one of NVIDIA's libraries.
template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

using DeviceMemory = Owned<void*, cudaFree>;

// Throws InputError if the GPU hasn't that much left.
DeviceMemory allocate_memory(std::size_t bytes);

// A CUDA stream, and the working memory of the operators that run on it.
class Queue {
 public:
  // `stream` must outlive it.
  explicit Queue(cudaStream_t stream) : stream_(stream) {}

  cudaStream_t stream() const { return stream_; }
  // Device memory with any contents, for the work that is queued before the next call.
  void* scratch(std::size_t bytes);

 private:
  cudaStream_t stream_;
  DeviceMemory scratch_;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace backstay::kernels::cuda
