#pragma once

#include <mutex>
#include <thread>
#include <vector>

#include "base/fd.h"

namespace backstay::ckpt {

// Memory that is faulted in, in the background, before it is known which pieces it will be for.
// take() is thread-safe, and one thread calls fill().
class SlotReserve {
 public:
  // Keeps what it has that is of this size.
  void fill(std::size_t slots, std::size_t bytes);
  // Zeroed shared memory, if there is any. It ends the filling.
  Fd take();

 private:
  std::mutex mutex_;
  std::vector<Fd> ready_;
  std::size_t bytes_ = 0;
  bool taken_ = false;
  std::jthread filling_;
};

}  // namespace backstay::ckpt
