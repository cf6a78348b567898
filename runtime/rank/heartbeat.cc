#include "runtime/rank/heartbeat.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "runtime/rank/lifeline.h"
#include "runtime/rank/stack.h"

namespace backstay::rank {
namespace {

constexpr int kBeatMilliseconds = 100;

constexpr std::array kStopSignals{SIGTERM, SIGUSR1};

std::atomic<int> stop_signal;
// Of the process's one Heartbeat, or -1.
std::atomic<int> own_socket = -1;
std::atomic<pid_t> own_process;

// A data loader's worker is no rank, so it dies when it is told to.
void note_stop_signal(int number) {
  stop_signal = number;
  if (getpid() != own_process) {
    std::signal(number, SIG_DFL);
    raise(number);
  }
}

// Only where `from` is still the handler.
void change_stop_handlers(sighandler_t from, sighandler_t to) {
  for (const int number : kStopSignals) {
    struct sigaction present {};
    sigaction(number, nullptr, &present);
    if (present.sa_handler == from) {
      std::signal(number, to);
    }
  }
}

// The agent must see the socket close when the rank ends, whatever it has forked.
void disown_in_child() {
  if (const int socket = own_socket.exchange(-1); socket >= 0) {
    close(socket);
  }
}

}  // namespace

bool has_agent() {
  return std::getenv(kSocketVariable) != nullptr;
}

Fd inherited_socket() {
  if (!has_agent()) {
    throw InputError("this program is a rank of a job: start it with `backstay train`");
  }
  char* rest = nullptr;
  const auto number = static_cast<int>(std::strtol(std::getenv(kSocketVariable), &rest, 10));
  struct stat status {};
  if (fstat(number, &status) != 0 || fmt::format(":{}", status.st_ino) != rest) {
    throw InputError(
        "this process has no connection to the node agent. A rank joins its job once, and not from "
        "a process that it starts");
  }
  checked(fcntl(number, F_SETFD, FD_CLOEXEC), "use", "the socket to the node agent");
  return Fd(number);
}

Heartbeat::Heartbeat(Fd socket) : channel_(std::move(socket)) {
  std::optional<Delivery> first;
  while (!first) {
    first = listen();
  }
  if (const auto* dismiss = std::get_if<Dismiss>(&first->message)) {
    throw Dismissed(dismiss->status, dismiss->message);
  }
  placement_ = std::get<Assign>(first->message).placement;
  pulse_ = Mapping::shared(first->descriptors.at(0), "the pulse");
  static std::once_flag registered;
  std::call_once(registered, pthread_atfork, nullptr, nullptr, disown_in_child);
  own_socket = channel_.socket().get();
  own_process = getpid();
  stop_signal = 0;
  // A scheduler signals every process, and a rank must live until the agreed step.
  change_stop_handlers(SIG_DFL, note_stop_signal);
  thread_ = std::thread([this] { run(); });
}

Heartbeat::~Heartbeat() {
  closing_ = true;
  shutdown(channel_.socket().get(), SHUT_RD);
  thread_.join();
  own_socket = -1;
}

void Heartbeat::send(const Message& message) {
  const std::scoped_lock lock(sending_);
  channel_.send(message);
}

Delivery Heartbeat::next() {
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, [this] { return !inbox_.empty() || dismissal_; });
  if (dismissal_) {
    throw Dismissed(dismissal_->status, dismissal_->message);
  }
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

void Heartbeat::on_stack(std::function<std::string()> describe) {
  const std::scoped_lock lock(mutex_);
  describe_stack_ = std::move(describe);
}

void Heartbeat::await_dismissal(Seconds patience) {
  std::unique_lock lock(mutex_);
  arrived_.wait_for(lock, patience, [this] { return dismissal_.has_value(); });
  change_stop_handlers(note_stop_signal, SIG_DFL);
}

std::string Heartbeat::stack() {
  const std::scoped_lock lock(mutex_);
  const std::string own = describe_stack_ ? describe_stack_() : "";
  return own + stack_of(training_thread_);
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
  const std::lock_guard alive(reinterpret_cast<PulsePage*>(pulse_.bytes().data())->lifeline);
  while (!closing_) {
    ++pulse().beats;
    if (stop_signal != 0) {
      pulse().signal = stop_signal.load();
    }
    if (auto delivery = listen()) {
      accept(std::move(*delivery));
    }
  }
}

void Heartbeat::accept(Delivery delivery) {
  if (std::holds_alternative<ShowStack>(delivery.message)) {
    return send(Stack{stack()});
  }
  if (const auto* afflict = std::get_if<Afflict>(&delivery.message)) {
    affliction_ = afflict->affliction;
    return;
  }
  const std::scoped_lock lock(mutex_);
  if (std::holds_alternative<Resume>(delivery.message)) {
    interrupted_ = false;
  } else if (const auto* dismiss = std::get_if<Dismiss>(&delivery.message)) {
    dismissal_ = *dismiss;
    interrupted_ = closing_ = true;
    change_stop_handlers(note_stop_signal, SIG_DFL);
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
