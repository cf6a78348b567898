#pragma once

#include <string>
#include <vector>

#include "base/fd.h"

namespace backstay::capi {

// Starts `backstay COMMAND --socket N ARGUMENTS...`, from the folder beside this library's, and
// returns our end of that socket. The process outlives this one.
Fd start_command(const std::string& command, const std::vector<std::string>& arguments);

}  // namespace backstay::capi
