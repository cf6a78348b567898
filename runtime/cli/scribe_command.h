#pragma once

#include "base/error.h"

namespace backstay::cli {

// Reads and writes checkpoints for the program at the other end of a socket, until that closes.
ExitStatus run_scribe(int socket);

}  // namespace backstay::cli
