#pragma once

#include "base/clock.h"
#include "base/fd.h"

namespace backstay::rank {

// A clock that stands still while its thread is ready to run but has no processor. It belongs to
// the thread that made it.
class OwnTime {
 public:
  OwnTime();
  Instant read() const;

 private:
  Fd statistics_;
};

}  // namespace backstay::rank
