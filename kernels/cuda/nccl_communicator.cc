#include "kernels/cuda/nccl_communicator.h"

#include <ifaddrs.h>
#include <nccl.h>
#include <netdb.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "kernels/cuda/queue.h"
#include "kernels/routes.h"

namespace backstay::kernels::cuda {
namespace {

constexpr std::chrono::milliseconds kWatchPeriod(2);

// The interface that has a numeric address, or nothing.
std::string interface_with(const std::string& address) {
  ifaddrs* first = nullptr;
  checked(getifaddrs(&first), "list", "the network interfaces");
  const Owned<ifaddrs*, freeifaddrs> list(first);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    char host[NI_MAXHOST];
    if (entry->ifa_addr != nullptr &&
        getnameinfo(entry->ifa_addr, sizeof(sockaddr_in6), host, sizeof host, nullptr, 0,
                    NI_NUMERICHOST) == 0 &&
        address == host) {
      return entry->ifa_name;
    }
  }
  return "";
}

// NCCL reads these once, on its first call. The user's own settings stand, but for the last.
void configure_nccl(const std::string& address) {
  // One algorithm and protocol keep the order of a sum the same from run to run.
  setenv("NCCL_ALGO", "Ring", 0);
  setenv("NCCL_PROTO", "Simple", 0);
  setenv("NCCL_NVLS_ENABLE", "0", 0);
  setenv("NCCL_RAS_ENABLE", "0", 0);
  if (const std::string name = interface_with(address); !name.empty()) {
    setenv("NCCL_SOCKET_IFNAME", ("=" + name).c_str(), 0);
  }
  setenv("NCCL_COMM_BLOCKING", "0", 1);
}

// Cards travel as text.
std::string to_card(const ncclUniqueId& id) {
  std::string card;
  for (const char byte : id.internal) {
    card += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  }
  return card;
}

ncclUniqueId from_card(const std::string& card) {
  ncclUniqueId id;
  for (std::size_t i = 0; i < sizeof id.internal; ++i) {
    id.internal[i] = static_cast<char>(std::stoi(card.substr(2 * i, 2), nullptr, 16));
  }
  return id;
}

ncclDataType_t nccl_type(DType type) {
  if (type == DType::f32) {
    return ncclFloat32;
  }
  return type == DType::bf16 ? ncclBfloat16 : ncclFloat16;
}

// A dead peer leaves a kernel spinning, and the training thread may then block in any CUDA call.
// So a watcher thread polls for errors, and it alone aborts. No NCCL call on a non-blocking
// communicator waits for a peer, so the lock around each is soon free, and the abort never runs
// beside one.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Membership membership, int ordinal, NativeStream native)
      : membership_(std::move(membership)), ordinal_(ordinal), native_(native) {}
  ~NcclCommunicator() override { aborted_ = true; }

  void connect(const Exchange& exchange) override {
    if (membership_.ranks == 1) {
      return;
    }
    static std::once_flag configured;
    std::call_once(configured, configure_nccl, membership_.address);
    ncclUniqueId id = {};
    if (membership_.rank == Rank(0)) {
      call([&] { return ncclGetUniqueId(&id); });
    }
    id = from_card(exchange(to_card(id)).at(0));
    watcher_ = std::jthread([this] { watch(); });
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    issue([&] {
      return ncclCommInitRankConfig(&comm_, membership_.ranks, id, membership_.rank.value, &config);
    });
  }

  void reduce_scatter(Stream& stream, Array shards, std::int64_t shard_size,
                      Window elements) override {
    const ncclDataType_t type = nccl_type(shards.type);
    if (membership_.ranks > 1 && elements.covers(membership_.ranks * shard_size)) {
      issue([&] {
        return ncclReduceScatter(shards.data, (shards + membership_.rank.value * shard_size).data,
                                 shard_size, type, ncclSum, comm_, native_(stream));
      });
      return;
    }
    for_each_owner(elements, shard_size, [&](int owner, Window part) {
      void* const data = (shards + part.begin).data;
      return ncclReduce(data, data, part.size(), type, ncclSum, owner, comm_, native_(stream));
    });
  }

  void all_gather(Stream& stream, void* shards, std::size_t shard_bytes, Window bytes) override {
    auto* const base = static_cast<std::byte*>(shards);
    if (membership_.ranks > 1 && bytes.covers(membership_.ranks * shard_bytes)) {
      issue([&] {
        return ncclAllGather(base + membership_.rank.value * shard_bytes, base, shard_bytes,
                             ncclUint8, comm_, native_(stream));
      });
      return;
    }
    for_each_owner(bytes, shard_bytes, [&](int owner, Window part) {
      return ncclBroadcast(base + part.begin, base + part.begin, part.size(), ncclUint8, owner,
                           comm_, native_(stream));
    });
  }

  void transfer(Stream& stream, std::span<const Message> sends,
                std::span<const Message> receives) override {
    const Routes routes = route(membership_, sends, receives);
    for (const Routes::Copy& copy : routes.copies) {
      check(cudaMemcpyAsync(copy.to, copy.from, copy.bytes, cudaMemcpyDeviceToDevice,
                            native_(stream)),
            "copy a message");
    }
    if (routes.sends.empty() && routes.receives.empty()) {
      return;
    }
    // Inside a group, calls are only noted. Its end connects new peers, on a thread of NCCL's.
    issue([&] {
      note(ncclGroupStart());
      for (const Message& message : routes.sends) {
        note(
            ncclSend(message.data, message.bytes, ncclUint8, message.peer, comm_, native_(stream)));
      }
      for (const Message& message : routes.receives) {
        note(
            ncclRecv(message.data, message.bytes, ncclUint8, message.peer, comm_, native_(stream)));
      }
      return ncclGroupEnd();
    });
  }

  void synchronize(Stream& stream) override {
    stream.synchronize();
    // An aborted kernel ends as if it had succeeded.
    call([this] { return state(); });
  }

  void abort() override { aborted_ = true; }

 private:
  // A window mostly lies in one or two shards, so each part goes round the ring to or from its
  // owner.
  template <class Collective>
  void for_each_owner(Window window, std::int64_t shard_size, Collective collective) {
    if (membership_.ranks == 1) {
      return;
    }
    for (int owner = 0; owner < membership_.ranks; ++owner) {
      if (const Window part = window.in_shard(owner, shard_size); part.size() > 0) {
        issue([&] { return collective(owner, part); });
      }
    }
  }

  // Returns once the work is on its stream, so that an event recorded next comes after it.
  template <class Call>
  void issue(Call start) {
    call(start);
    while (call([this] { return state(); }) == ncclInProgress) {
      std::this_thread::yield();
    }
  }

  template <class Call>
  ncclResult_t call(Call make) {
    // Looked at before the lock too, so that a polling thread can't keep the watcher from it.
    throw_if_aborted();
    const std::scoped_lock lock(mutex_);
    throw_if_aborted();
    const ncclResult_t result = make();
    note(result);
    throw_if_aborted();
    return result;
  }

  void note(ncclResult_t result) {
    if (result != ncclSuccess && result != ncclInProgress && !aborted_) {
      failure_ = result;
      aborted_ = true;
    }
  }

  void throw_if_aborted() const {
    if (!aborted_) {
      return;
    }
    const ncclResult_t failure = failure_;
    if (failure == ncclSuccess) {
      throw Disconnected("the collectives were aborted");
    }
    const std::string why =
        fmt::format("{}: {}", ncclGetErrorString(failure), ncclGetLastError(nullptr));
    // A socket that a peer closes in mid-message shows as an internal error.
    if (failure == ncclRemoteError || failure == ncclSystemError || failure == ncclInternalError) {
      throw Disconnected("the connection to another rank broke: {}", why);
    }
    throw Error("NCCL failed: {}", why);
  }

  // Under the lock.
  ncclResult_t state() const {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t asked =
        comm_ == nullptr ? ncclSuccess : ncclCommGetAsyncError(comm_, &state);
    return asked == ncclSuccess ? state : asked;
  }

  void watch() {
    cudaSetDevice(ordinal_);
    while (!aborted_) {
      std::this_thread::sleep_for(kWatchPeriod);
      const std::scoped_lock lock(mutex_);
      note(state());
    }
    const std::scoped_lock lock(mutex_);
    if (comm_ != nullptr) {
      ncclCommAbort(std::exchange(comm_, nullptr));
    }
  }

  const Membership membership_;
  const int ordinal_;
  const NativeStream native_;
  std::atomic<bool> aborted_ = false;
  // Why, unless abort() was called.
  std::atomic<ncclResult_t> failure_ = ncclSuccess;
  std::mutex mutex_;
  ncclComm_t comm_ = nullptr;
  std::jthread watcher_;
};

}  // namespace

std::unique_ptr<Communicator> create_nccl_communicator(const Membership& membership, int ordinal,
                                                       NativeStream native) {
  return std::make_unique<NcclCommunicator>(membership, ordinal, native);
}

}  // namespace backstay::kernels::cuda
