#pragma once

#include <string>

#include "proto/coordinator.pb.h"
#include "runtime/report/event.h"

// One line of a trace for each. A checkpoint is written as generation/step.
namespace backstay::simulation {

std::string describe(const proto::Report& report);
std::string describe(const proto::Command& command);
std::string describe(const report::Event& event);

}  // namespace backstay::simulation
