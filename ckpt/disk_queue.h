#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "base/fd.h"
#include "ckpt/store.h"

struct io_uring;

namespace backstay::ckpt {

// Moves a long run of bytes to or from a file with several requests in flight, through io_uring.
// Where the kernel or a container refuses io_uring, it uses pread and pwrite. Not thread-safe.
class DiskQueue {
 public:
  enum class Direction { read, write };

  explicit DiskQueue(bool try_io_uring);
  ~DiskQueue();

  bool uses_io_uring() const { return ring_ != nullptr; }

  // Nothing is in flight when this returns or throws. A write leaves `bytes` unchanged.
  void transfer(Direction direction, const Fd& file, std::uint64_t offset, MutableBytes bytes,
                const Progress& progress, std::string_view name);

 private:
  std::unique_ptr<io_uring> ring_;
};

}  // namespace backstay::ckpt
