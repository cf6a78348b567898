#pragma once

#include <cuda_runtime.h>

#include <memory>

#include "kernels/device.h"

namespace backstay::kernels::cuda {

// Finds the CUDA stream behind one of the device's streams.
using NativeStream = cudaStream_t (*)(Stream&);

// Collectives over NCCL for the GPU `ordinal`, which is the calling thread's current device.
std::unique_ptr<Communicator> create_nccl_communicator(const Membership& membership, int ordinal,
                                                       NativeStream native);

}  // namespace backstay::kernels::cuda
