#pragma once

#include <pthread.h>

#include <string>

namespace backstay::rank {

// Another thread's calls, innermost first and one to a line. Empty if it doesn't take a signal
// within half a second. It takes over SIGURG, so it is for a process that is about to be killed.
std::string stack_of(pthread_t thread);

}  // namespace backstay::rank
