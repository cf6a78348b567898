#include "ckpt/disk_queue.h"

#include <liburing.h>
#include <unistd.h>
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/error.h"

namespace backstay::ckpt {
namespace {

constexpr std::size_t kRequestBytes = kMiB;
constexpr std::size_t kDepth = 16;

using Direction = DiskQueue::Direction;

// One transfer, cut into numbered requests.
struct Transfer {
  Direction direction;
  int file;
  std::uint64_t offset;
  MutableBytes bytes;
  std::string_view name;

  std::size_t requests() const { return divide_up(bytes.size(), kRequestBytes); }
  std::size_t end_of(std::size_t request) const {
    return std::min(bytes.size(), (request + 1) * kRequestBytes);
  }

  // Takes a byte count or a negated errno.
  std::size_t moved(long result) const {
    if (result == 0) {
      throw Error("{} is shorter than it should be", name);
    }
    errno = static_cast<int>(-result);
    return checked(result, direction == Direction::read ? "read" : "write", name);
  }
};

void transfer_in_turn(const Transfer& transfer, const Progress& progress) {
  constexpr std::size_t kCallBytes = kDepth * kRequestBytes;
  for (std::size_t done = 0; done < transfer.bytes.size();) {
    std::byte* data = transfer.bytes.data() + done;
    const std::size_t count = std::min(kCallBytes, transfer.bytes.size() - done);
    const auto offset = static_cast<off_t>(transfer.offset + done);
    const long result = TEMP_FAILURE_RETRY(transfer.direction == Direction::read
                                               ? pread(transfer.file, data, count, offset)
                                               : pwrite(transfer.file, data, count, offset));
    done += transfer.moved(result < 0 ? -errno : result);
    if (progress) {
      progress(done);
    }
  }
}

// A sliding window of requests on a ring.
class Window {
 public:
  Window(io_uring& ring, const Transfer& transfer) : ring_(ring), transfer_(transfer) {}

  // The kernel must be done with the buffer before an exception hands it back.
  ~Window() {
    io_uring_cqe* completion = nullptr;
    while (in_flight_ > 0 && wait(completion) >= 0) {
      io_uring_cqe_seen(&ring_, completion);
      --in_flight_;
    }
  }

  void run(const Progress& progress) {
    fill();
    while (oldest_ < transfer_.requests()) {
      complete_one();
      const std::size_t before = oldest_;
      while (oldest_ < next_ && position_[oldest_ % kDepth] == transfer_.end_of(oldest_)) {
        ++oldest_;
      }
      fill();
      if (progress && oldest_ > before) {
        progress(transfer_.end_of(oldest_ - 1));
      }
    }
  }

 private:
  void fill() {
    for (; next_ < std::min(transfer_.requests(), oldest_ + kDepth); ++next_) {
      position_[next_ % kDepth] = next_ * kRequestBytes;
      prepare(next_);
    }
    io_uring_submit(&ring_);  // What it leaves unsubmitted, wait() submits.
  }

  void prepare(std::size_t request) {
    const std::size_t position = position_[request % kDepth];
    const int operation = transfer_.direction == Direction::read ? IORING_OP_READ : IORING_OP_WRITE;
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    io_uring_prep_rw(operation, entry, transfer_.file, transfer_.bytes.data() + position,
                     transfer_.end_of(request) - position, transfer_.offset + position);
    io_uring_sqe_set_data64(entry, request);
    ++in_flight_;
  }

  int wait(io_uring_cqe*& completion) {
    while (io_uring_peek_cqe(&ring_, &completion) != 0) {
      const int result = io_uring_submit_and_wait(&ring_, 1);
      if (result < 0 && result != -EINTR && result != -EAGAIN) {
        return result;
      }
    }
    return 1;
  }

  void complete_one() {
    io_uring_cqe* completion = nullptr;
    transfer_.moved(wait(completion));
    const std::size_t request = io_uring_cqe_get_data64(completion);
    const int result = completion->res;
    io_uring_cqe_seen(&ring_, completion);
    --in_flight_;
    std::size_t& position = position_[request % kDepth];
    position += transfer_.moved(result);
    if (position < transfer_.end_of(request)) {
      prepare(request);
    }
  }

  io_uring& ring_;
  const Transfer& transfer_;
  // How far each request in the window has come.
  std::array<std::size_t, kDepth> position_{};
  std::size_t oldest_ = 0;
  std::size_t next_ = 0;
  std::size_t in_flight_ = 0;
};

// liburing maps a ring by system calls of its own. So ThreadSanitizer must be told that one which
// has the addresses of an earlier one comes after it.
void note_mapping([[maybe_unused]] const io_uring& ring) {
#ifdef __SANITIZE_THREAD__
  for (void* memory : {ring.sq.ring_ptr, static_cast<void*>(ring.sq.sqes)}) {
    __tsan_acquire(memory);
    __tsan_release(memory);
  }
#endif
}

}  // namespace

DiskQueue::DiskQueue(bool try_io_uring) : ring_(std::make_unique<io_uring>()) {
  if (!try_io_uring || io_uring_queue_init(kDepth, ring_.get(), 0) < 0) {
    ring_.reset();
  } else {
    note_mapping(*ring_);
  }
}

DiskQueue::~DiskQueue() {
  if (ring_) {
    note_mapping(*ring_);
    io_uring_queue_exit(ring_.get());
  }
}

void DiskQueue::transfer(Direction direction, const Fd& file, std::uint64_t offset,
                         MutableBytes bytes, const Progress& progress, std::string_view name) {
  const Transfer transfer{direction, file.get(), offset, bytes, name};
  if (ring_) {
    Window(*ring_, transfer).run(progress);
  } else {
    transfer_in_turn(transfer, progress);
  }
}

}  // namespace backstay::ckpt
