#pragma once

#include <string>
#include <vector>

#include "runtime/doctor/doctor.h"

namespace backstay::doctor {

struct HostFinding : Finding {
  std::string host;
};

// Warns of each rate that is under half of its check's median, among three or more.
void mark_laggards(std::vector<HostFinding>& findings);

// For each check, all that is amiss or else the slowest.
std::string summary_as_text(const std::vector<HostFinding>& findings, int nodes);
std::string summary_as_json(const std::vector<HostFinding>& findings, int nodes);

}  // namespace backstay::doctor
