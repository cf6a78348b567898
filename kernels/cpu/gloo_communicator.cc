#include "kernels/cpu/gloo_communicator.h"

#include <gloo/common/error.h>
#include <gloo/transport/context.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <mutex>

#include "kernels/cpu/mesh.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/queue.h"
#include "kernels/cpu/run.h"
#include "kernels/routes.h"

namespace backstay::kernels::cpu {
namespace {

// Gloo's waits take no "never".
constexpr std::chrono::hours kCentury(24 * 365 * 100);

// A sum arrives in segments that are added while they are still in the cache. All peers' segments
// together have about kSegments elements.
constexpr std::int64_t kSegments = 256 * kKiB;
constexpr std::int64_t kLeastSegment = 16 * kKiB;
constexpr std::int64_t kSegmentsInFlight = 4;

// Every rank talks to all its peers at once. That moves as few bytes as a ring does, and waits for
// the network once.
class GlooCommunicator final : public Communicator {
 public:
  GlooCommunicator(Membership membership, std::shared_ptr<gloo::transport::Device> device)
      : membership_(std::move(membership)), device_(std::move(device)) {}
  ~GlooCommunicator() override { abort(); }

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

  void reduce_scatter(Stream& stream, Array shards, std::int64_t shard_size,
                      Window elements) override {
    if (membership_.ranks > 1) {
      submit(stream, [=, this] { reduce(shards, shard_size, elements); });
    }
  }

  void all_gather(Stream& stream, void* shards, std::size_t shard_bytes, Window bytes) override {
    const auto part_of = [&](int owner, int peer) {
      const Window part = bytes.in_shard(owner, shard_bytes);
      return Message{peer, static_cast<std::byte*>(shards) + part.begin,
                     static_cast<std::size_t>(part.size())};
    };
    std::vector<Message> sends;
    std::vector<Message> receives;
    for (int distance = 1; distance < membership_.ranks; ++distance) {
      sends.push_back(part_of(peer(0), peer(distance)));
      receives.push_back(part_of(peer(-distance), peer(-distance)));
    }
    transfer(stream, sends, receives);
  }

  void transfer(Stream& stream, std::span<const Message> sends,
                std::span<const Message> receives) override {
    submit(stream, [this, routes = route(membership_, sends, receives)] {
      start(routes.sends, routes.receives);
      for (const Routes::Copy& copy : routes.copies) {
        std::memmove(copy.to, copy.from, copy.bytes);
      }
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
      for (const auto& buffer : transfer.outgoing) {
        buffer->abortWaitSend();
      }
      for (const auto& buffer : transfer.incoming) {
        buffer->abortWaitRecv();
      }
    }
  }

 private:
  using Buffers = std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>>;

  struct Transfer {
    Buffers outgoing;
    Buffers incoming;
  };

  int peer(int distance) const {
    return (membership_.rank.value + membership_.ranks + distance) % membership_.ranks;
  }

  void submit(Stream& stream, std::function<void()> work) {
    turns_.submit(stream, [this, work = std::move(work)] {
      try {
        work();
      } catch (const gloo::IoException& error) {
        // Ranks that wait for this one learn of the failure too.
        abort();
        // Once its buffers are gone, Gloo no longer touches the caller's memory.
        while (!transfers_.empty()) {
          take_oldest();
        }
        throw Disconnected("the connection to another rank broke: {}", error.what());
      }
    });
  }

  void reduce(Array shards, std::int64_t shard_size, Window elements) {
    const int others = membership_.ranks - 1;
    const std::int64_t length = std::max(kSegments / others, kLeastSegment);
    const auto segment = [&](int owner, std::int64_t index) {
      const Window part = elements.in_shard(owner, shard_size);
      const std::int64_t begin = std::min(part.end, part.begin + index * length);
      return Window{begin, std::min(part.end, begin + length)};
    };
    float* const sum = scratch((1 + kSegmentsInFlight * others) * length);
    // Where a rank's addend to one of this rank's segments lies.
    const auto addend = [&](int rank, std::int64_t index) {
      const std::int64_t place = index % kSegmentsInFlight * others + rank - (rank > peer(0));
      return rank == peer(0) ? shards + segment(rank, index).begin
                             : Array{sum + (1 + place) * length, shards.type};
    };
    const auto start_segment = [&](std::int64_t index) {
      std::vector<Message> sends;
      std::vector<Message> receives;
      const std::size_t width = size_of(shards.type);
      for (int distance = 1; distance <= others; ++distance) {
        const int other = peer(distance);
        const Window theirs = segment(other, index);
        sends.push_back({other, (shards + theirs.begin).data, theirs.size() * width});
        receives.push_back(
            {other, addend(other, index).data, segment(peer(0), index).size() * width});
      }
      const Routes routes = route(membership_, sends, receives);
      start(routes.sends, routes.receives);
    };
    const std::int64_t segments = divide_up(std::min(elements.size(), shard_size), length);
    for (std::int64_t started = 0, index = 0; index < segments; ++index) {
      for (; started < std::min(segments, index + kSegmentsInFlight); ++started) {
        start_segment(started);
      }
      finish_oldest();
      add_up([&](int rank) { return addend(rank, index); }, {sum}, segment(peer(0), index).size());
    }
  }

  // Replaces this rank's addend with the sum of all. `sum` is room to work in.
  void add_up(const auto& addend, Array sum, std::int64_t count) const {
    if (membership_.ranks == 2) {
      add(addend(peer(1)), addend(peer(0)), count);
      return;
    }
    copy(addend(0), sum, count);
    for (int rank = 1; rank < membership_.ranks; ++rank) {
      add(addend(rank), sum, count);
    }
    copy(sum, addend(peer(0)), count);
  }

  void start(const std::vector<Message>& sends, const std::vector<Message>& receives) {
    const auto wrap = [&](const std::vector<Message>& messages) {
      Buffers buffers;
      for (const Message& message : messages) {
        buffers.push_back(context_->createUnboundBuffer(message.data, message.bytes));
      }
      return buffers;
    };
    Transfer transfer = {wrap(sends), wrap(receives)};
    {
      const std::lock_guard lock(mutex_);
      throw_if(aborted_ && membership_.ranks > 1);
      transfers_.push_back(std::move(transfer));
    }
    // Gloo matches messages by tag, so each pair of ranks numbers those of each direction.
    for (std::size_t i = 0; i < receives.size(); ++i) {
      transfers_.back().incoming[i]->recv(receives[i].peer, received_[receives[i].peer]++);
    }
    for (std::size_t i = 0; i < sends.size(); ++i) {
      transfers_.back().outgoing[i]->send(sends[i].peer, sent_[sends[i].peer]++);
    }
  }

  void finish_oldest() {
    for (const auto& buffer : transfers_.front().incoming) {
      throw_if(!buffer->waitRecv(nullptr, kCentury));
    }
    for (const auto& buffer : transfers_.front().outgoing) {
      throw_if(!buffer->waitSend(nullptr, kCentury));
    }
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
  std::vector<std::uint64_t> sent_ = std::vector<std::uint64_t>(membership_.ranks);
  std::vector<std::uint64_t> received_ = sent_;

  // Guards changes to the next three, which abort() reads from other threads.
  std::mutex mutex_;
  bool aborted_ = false;
  std::vector<Fd> sockets_;
  std::deque<Transfer> transfers_;

  // After those, because until it is destroyed Gloo's thread may call abort().
  std::shared_ptr<gloo::transport::Context> context_;
  // Last, because until it is destroyed queued work may use all the rest.
  Turns turns_{[this] { abort(); }};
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
