#pragma once

#include "base/socket.h"
#include "runtime/rank/client.h"

namespace backstay::rank {

// Which of the visible GPUs a rank uses, modulo their number. In a one-machine job, simulated nodes
// divide the machine's GPUs among them.
inline int gpu_index(const Placement& placement) {
  return is_loopback(placement.address) ? static_cast<int>(placement.rank.value)
                                        : placement.local_rank;
}

}  // namespace backstay::rank
