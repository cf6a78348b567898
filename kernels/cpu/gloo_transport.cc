#include "kernels/cpu/gloo_transport.h"

#include <gloo/transport/tcp/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/tcp/pair.h>

#include <csignal>

namespace backstay::kernels::cpu {
namespace {

namespace tcp = gloo::transport::tcp;

// Gloo's own pair is unfit for a peer that dies. Its connect can't be woken. An error on its
// thread ends the process. It forgets a transfer that was cut off half way. And closing it waits
// for a 10 ms tick of that thread, under locks that the thread may need. So this one borrows a
// socket, and leaves it to the thread alone to stop watching it.
class BorrowingPair final : public tcp::Pair {
 public:
  BorrowingPair(tcp::Context* context, tcp::Device* device, int peer, const Fd& socket,
                std::function<void()> on_lost)
      : tcp::Pair(context, device, peer, gloo::kNoTimeout), on_lost_(std::move(on_lost)) {
    const std::lock_guard lock(m_);
    // The base class has opened a listener.
    const Fd listener(std::exchange(fd_, socket.get()));
    state_ = CONNECTED;
    device_->registerDescriptor(fd_, EPOLLIN, this);
  }

  ~BorrowingPair() override {
    std::unique_lock lock(m_);
    hang_up();
    cv_.wait(lock, [this] { return fd_ < 0; });
  }

  void handleEvents(int events) override {
    const std::lock_guard lock(m_);
    bool lost = false;
    try {
      if (state_ == CONNECTED) {
        handleReadWrite(events);
      }
    } catch (const std::exception&) {
      lost = true;
      hang_up();
    }
    if (state_ != CLOSED) {
      return;
    }
    // A peer that has finished closes between messages, which must not disturb other transfers.
    if (lost || rx_.nread > 0 || !tx_.empty()) {
      on_lost_();
    }
    device_->unregisterDescriptor(std::exchange(fd_, -1), this);
    cv_.notify_all();
  }

 private:
  // A connected pair can only close.
  void changeState(state /*next*/) noexcept override { hang_up(); }

  // Shutting the socket down wakes Gloo's thread.
  void hang_up() {
    if (std::exchange(state_, CLOSED) != CLOSED) {
      shutdown(fd_, SHUT_RDWR);
    }
  }

  std::function<void()> on_lost_;
};

class BorrowingContext final : public tcp::Context {
 public:
  using tcp::Context::Context;

  void adopt(int peer, const Fd& socket, const std::function<void()>& on_lost) {
    pairs_[peer] = std::make_unique<BorrowingPair>(this, device_.get(), peer, socket, on_lost);
  }
};

}  // namespace

std::shared_ptr<gloo::transport::Device> start_gloo(const std::string& address) {
  struct sigaction current = {};
  if (sigaction(SIGPIPE, nullptr, &current) == 0 && current.sa_handler == SIG_DFL) {
    std::signal(SIGPIPE, SIG_IGN);
  }
  return tcp::CreateDevice(address.c_str());
}

std::shared_ptr<gloo::transport::Context> adopt_sockets(
    const std::shared_ptr<gloo::transport::Device>& device, Rank self,
    const std::vector<Fd>& sockets, const std::function<void()>& on_lost) {
  const int ranks = static_cast<int>(sockets.size());
  const auto context = std::make_shared<BorrowingContext>(
      std::static_pointer_cast<tcp::Device>(device), self.value, ranks);
  for (int peer = 0; peer < ranks; ++peer) {
    if (peer != self.value) {
      context->adopt(peer, sockets[peer], on_lost);
    }
  }
  return context;
}

}  // namespace backstay::kernels::cpu
