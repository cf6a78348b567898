#include "kernels/cpu/gloo_communicator.h"

#include <gloo/common/error.h>
#include <gloo/transport/context.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <deque>
#include <mutex>

#include "kernels/cpu/mesh.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/run.h"
#include "kernels/device.h"

namespace backstay::kernels::cpu {
namespace {

// Gloo's waits take no "never".
constexpr std::chrono::hours kCentury(24 * 365 * 100);

// A sum arrives in segments that are added while they are still in the cache.
constexpr std::int64_t kSegment = 256 * kKiB;
constexpr std::int64_t kSegmentsInFlight = 4;

// In round r of a collective, each rank sends to the rank r above it and receives from the rank r
// below it, cyclically. That moves as few bytes as a ring does.
class GlooCommunicator final : public Communicator {
 public:
  GlooCommunicator(Membership membership, std::shared_ptr<gloo::transport::Device> device)
      : membership_(std::move(membership)), device_(std::move(device)) {}

  void connect(const Exchange& exchange) override {
    if (membership_.ranks == 1) {
      return;
    }
    std::vector<Fd> sockets = connect_mesh(membership_, exchange, cancel_);
    {
      const std::lock_guard lock(mutex_);
      sockets_ = std::move(sockets);
    }
    context_ = adopt_sockets(device_, membership_.rank, sockets_, [this] { abort(); });
  }

  void reduce_scatter(Stream& stream, float* shards, std::int64_t shard_size,
                      Window elements) override {
    const auto segment = [](Window part, std::int64_t index) {
      const std::int64_t begin = std::min(part.end, part.begin + index * kSegment);
      return Window{begin, std::min(part.end, begin + kSegment)};
    };
    const Window own = elements.in_shard(peer(0), shard_size);
    for_each_round(stream, [&](int round) {
      const Window theirs = elements.in_shard(peer(round), shard_size);
      const std::int64_t segments = divide_up(std::min(elements.size(), shard_size), kSegment);
      float* const landing = scratch(kSegmentsInFlight * kSegment);
      const auto arrival = [&](std::int64_t index) {
        return landing + index % kSegmentsInFlight * kSegment;
      };
      for (std::int64_t started = 0, index = 0; index < segments; ++index) {
        for (; started < std::min(segments, index + kSegmentsInFlight); ++started) {
          const Window sent = segment(theirs, started);
          start(round, std::as_writable_bytes(std::span(shards + sent.begin, sent.size())),
                std::as_writable_bytes(std::span(arrival(started), segment(own, started).size())));
        }
        finish_oldest();
        add({arrival(index)}, {shards + segment(own, index).begin}, segment(own, index).size());
      }
    });
  }

  void all_gather(Stream& stream, void* shards, std::size_t shard_bytes, Window bytes) override {
    const auto part_of = [&](int rank) {
      const Window part = bytes.in_shard(rank, shard_bytes);
      return MutableBytes(static_cast<std::byte*>(shards) + part.begin, part.size());
    };
    for_each_round(stream, [&](int round) {
      start(round, part_of(peer(0)), part_of(peer(-round)));
      finish_oldest();
    });
  }

  void synchronize(Stream& stream) override { stream.synchronize(); }

  void abort() override {
    const std::lock_guard lock(mutex_);
    aborted_ = true;
    eventfd_write(cancel_.get(), 1);
    for (const Fd& socket : sockets_) {
      if (socket) {
        shutdown(socket.get(), SHUT_RDWR);
      }
    }
    for (const Transfer& transfer : transfers_) {
      transfer.outgoing->abortWaitSend();
      transfer.incoming->abortWaitRecv();
    }
  }

 private:
  struct Transfer {
    std::unique_ptr<gloo::transport::UnboundBuffer> outgoing;
    std::unique_ptr<gloo::transport::UnboundBuffer> incoming;
  };

  int peer(int distance) const {
    return (membership_.rank.value + membership_.ranks + distance) % membership_.ranks;
  }

  void for_each_round(Stream& stream, const std::function<void(int)>& body) {
    stream.synchronize();
    try {
      for (int round = 1; round < membership_.ranks; ++round) {
        body(round);
      }
    } catch (const gloo::IoException& error) {
      // Ranks that wait for this one learn of the failure too.
      abort();
      // Once its buffers are gone, Gloo no longer touches the caller's memory.
      while (!transfers_.empty()) {
        take_oldest();
      }
      throw Disconnected("the connection to another rank broke: {}", error.what());
    }
  }

  void start(int round, MutableBytes from, MutableBytes to) {
    Transfer transfer = {context_->createUnboundBuffer(from.data(), from.size()),
                         context_->createUnboundBuffer(to.data(), to.size())};
    {
      const std::lock_guard lock(mutex_);
      throw_if(aborted_);
      transfers_.push_back(std::move(transfer));
    }
    transfers_.back().incoming->recv(peer(-round), tag_);
    transfers_.back().outgoing->send(peer(round), tag_);
    ++tag_;
  }

  void finish_oldest() {
    const Transfer& transfer = transfers_.front();
    throw_if(!transfer.incoming->waitRecv(nullptr, kCentury));
    throw_if(!transfer.outgoing->waitSend(nullptr, kCentury));
    take_oldest();
  }

  // A buffer's destructor waits for Gloo's thread, so it must run outside the lock.
  Transfer take_oldest() {
    const std::lock_guard lock(mutex_);
    Transfer oldest = std::move(transfers_.front());
    transfers_.pop_front();
    return oldest;
  }

  static void throw_if(bool aborted) {
    if (aborted) {
      throw gloo::IoException("aborted");
    }
  }

  const Membership membership_;
  const std::shared_ptr<gloo::transport::Device> device_;
  const Fd cancel_{checked(eventfd(0, EFD_CLOEXEC), "create", "an eventfd")};
  std::uint64_t tag_ = 0;

  // Guards changes to the next three, which abort() reads from other threads.
  std::mutex mutex_;
  bool aborted_ = false;
  std::vector<Fd> sockets_;
  std::deque<Transfer> transfers_;

  // Last, because until it is destroyed Gloo's thread may call abort().
  std::shared_ptr<gloo::transport::Context> context_;
};

}  // namespace

std::unique_ptr<Communicator> GlooNetwork::create_communicator(const Membership& membership) {
  auto& device = devices_[membership.address];
  if (!device && membership.ranks > 1) {
    device = start_gloo(membership.address);
  }
  return std::make_unique<GlooCommunicator>(membership, device);
}

}  // namespace backstay::kernels::cpu
