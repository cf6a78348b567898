#pragma once

#include <vector>

#include "runtime/doctor/meeting.h"

namespace backstay::doctor {

// Checks and times each of this node's devices, and then an all-reduce among all nodes' devices.
std::vector<Finding> examine_devices(const DoctorOptions& options, Meeting& meeting);

}  // namespace backstay::doctor
