#pragma once

#include <pthread.h>

#include <cerrno>

#include "runtime/rank/protocol.h"

namespace backstay::rank {

// A robust mutex in shared memory. The kernel lets go of it as soon as its holder dies, whereas it
// closes a process's sockets, and tells its parent, only after freeing all its memory.
class Lifeline {
 public:
  void lock() {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex_, &kind);
    pthread_mutex_lock(&mutex_);
  }
  void unlock() { pthread_mutex_unlock(&mutex_); }

  // For another process, once it is locked. Returns when the holder lets go: true if by dying.
  bool await_release() {
    const bool died = pthread_mutex_lock(&mutex_) == EOWNERDEAD;
    unlock();
    return died;
  }

 private:
  pthread_mutex_t mutex_;
};

// The memory that comes with Assign.
struct PulsePage {
  Pulse pulse;
  // The heartbeat's thread holds it from before the first beat.
  Lifeline lifeline;
};

}  // namespace backstay::rank
