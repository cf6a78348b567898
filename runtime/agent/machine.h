#pragma once

#include <cstdint>

// What this process may use of the machine, within its affinity mask and its cgroups.
namespace backstay::agent {

std::uint64_t installed_memory();
std::uint64_t available_memory();
int available_cores();

}  // namespace backstay::agent
