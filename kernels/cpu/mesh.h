#pragma once

#include <vector>

#include "base/fd.h"
#include "kernels/communicator.h"

namespace backstay::kernels::cpu {

// Connects this rank to every other by TCP. Returns non-blocking sockets by rank, with none for
// this one. Throws Disconnected if a peer refuses, or as soon as `cancel` is readable.
std::vector<Fd> connect_mesh(const Membership& membership, const Exchange& exchange,
                             const Fd& cancel);

}  // namespace backstay::kernels::cpu
