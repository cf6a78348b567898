#include "runtime/rank/heartbeat.h"
#include "runtime/rank/stack.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <csignal>
#include <cstdlib>
#include <utility>

namespace backstay::rank {
namespace {

constexpr int kBeatMilliseconds = 100;

std::atomic<int> stop_signal;

// A scheduler signals every process, and a rank must live until the agreed step.
void catch_stop_signals() {
  for (const int number : {SIGTERM, SIGUSR1}) {
    struct sigaction present {};
    sigaction(number, nullptr, &present);
    if (present.sa_handler == SIG_DFL) {
      std::signal(number, [](int caught) { stop_signal = caught; });
    }
  }
}

Fd inherited_socket() {
  const char* number = std::getenv(kSocketVariable);
  if (number == nullptr) {
    throw InputError("this program is a rank of a job: start it with `backstay train`");
  }
  Fd socket(std::atoi(number));
  checked(fcntl(socket.get(), F_SETFD, FD_CLOEXEC), "use", "the socket to the node agent");
  return socket;
}

}  // namespace

Heartbeat::Heartbeat() : channel_(inherited_socket()) {
  catch_stop_signals();
  std::optional<Delivery> first;
  while (!first) {
    first = listen();
  }
  placement_ = std::get<Assign>(first->message).placement;
  pulse_ = Mapping::shared(first->descriptors.at(0), "the pulse");
  thread_ = std::thread([this] { run(); });
}

Heartbeat::~Heartbeat() {
  closing_ = true;
  shutdown(channel_.socket().get(), SHUT_RD);
  thread_.join();
}

void Heartbeat::send(const Message& message) {
  const std::scoped_lock lock(sending_);
  channel_.send(message);
}

Delivery Heartbeat::next() {
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, [this] { return !inbox_.empty(); });
  Delivery delivery = std::move(inbox_.front());
  inbox_.pop_front();
  return delivery;
}

void Heartbeat::on_interrupt(std::function<void()> abort) {
  const std::scoped_lock lock(mutex_);
  abort_ = std::move(abort);
  if (abort_ && interrupted_) {
    abort_();
  }
}

// Waits at most one beat for a message.
std::optional<Delivery> Heartbeat::listen() {
  if (auto delivery = channel_.receive()) {
    return delivery;
  }
  if (channel_.closed() && !closing_) {
    std::_Exit(static_cast<int>(ExitStatus::failed));
  }
  pollfd readable{channel_.socket().get(), POLLIN, 0};
  poll(&readable, 1, kBeatMilliseconds);
  return channel_.receive();
}

void Heartbeat::run() {
  while (!closing_) {
    ++pulse().beats;
    pulse().signal = stop_signal.load();
    if (auto delivery = listen()) {
      accept(std::move(*delivery));
    }
  }
}

void Heartbeat::accept(Delivery delivery) {
  if (std::holds_alternative<ShowStack>(delivery.message)) {
    return send(Stack{stack_of(training_thread_)});
  }
  if (const auto* afflict = std::get_if<Afflict>(&delivery.message)) {
    affliction_ = afflict->affliction;
    return;
  }
  const std::scoped_lock lock(mutex_);
  if (std::holds_alternative<Resume>(delivery.message)) {
    interrupted_ = false;
  } else if (std::holds_alternative<Interrupt>(delivery.message)) {
    interrupted_ = true;
    if (abort_) {
      abort_();
    }
  }
  inbox_.push_back(std::move(delivery));
  arrived_.notify_one();
}

}  // namespace backstay::rank
