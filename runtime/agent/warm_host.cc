#include "runtime/agent/warm_host.h"

#include <unistd.h>

#include <charconv>
#include <utility>

#include "base/socket.h"

namespace backstay::agent {
namespace {

constexpr Seconds kSendPatience{1};

// Names, values and arguments may hold any byte but this one.
void append(std::string& order, char kind, const std::vector<std::string>& texts) {
  for (const std::string& text : texts) {
    order.append(1, kind).append(text).append(1, '\0');
  }
}

}  // namespace

void WarmHost::Copy::become_rank(const std::vector<std::string>& settings,
                                 const std::vector<std::string>& arguments, const Fd& socket,
                                 const Outputs& outputs) {
  std::string order;
  append(order, 'e', settings);
  append(order, 'a', arguments);
  channel.send_frame(order, std::array{socket.get(), outputs[0] ? outputs[0].get() : STDOUT_FILENO,
                                       outputs[1] ? outputs[1].get() : STDERR_FILENO});
}

void WarmHost::Copy::become_store(const Fd& listener) {
  channel.send_frame("", std::array{listener.get()});
}

WarmHost::WarmHost(std::vector<std::string> command, std::vector<std::string> settings)
    : command_(std::move(command)), settings_(std::move(settings)) {
  take_orphans();
  start();
}

void WarmHost::start() {
  auto [ours, theirs] = rank::socket_pair();
  set_patience(ours, kSendPatience);
  std::vector<std::string> settings = settings_;
  settings.push_back(fmt::format("BACKSTAY_HOST_FD={}", theirs.get()));
  host_.emplace(Process::spawn(command_, settings, theirs));
  channel_.emplace(std::move(ours));
  ordered_.clear();
  has_answered_ = false;
}

// Each answer is a copy's process id, or the reason why there can be none.
void WarmHost::service() {
  if (!refusal_.empty()) {
    return;
  }
  while (auto answer = channel_->receive_frame()) {
    const std::string& text = answer->bytes;
    pid_t pid = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), pid).ec != std::errc()) {
      refusal_ = text;
      return host_.reset();
    }
    has_answered_ = true;
    copies_.push_back({Process::adopt(pid), rank::Channel(std::move(ordered_.at(0)))});
    ordered_.pop_front();
  }
  if (const auto end = host_->ended(); end && end->signal == 0 && !has_answered_) {
    refusal_ = "the process that imports PyTorch " + end->describe();
  } else if (end || host_->stopped()) {
    start();
  }
  copies_.remove_if([](Copy& copy) { return copy.process.ended() || copy.process.stopped(); });
  bury_orphans();
}

std::vector<int> WarmHost::sockets() const {
  return refusal_.empty() && !channel_->closed() ? std::vector{channel_->socket().get()}
                                                 : std::vector<int>();
}

void WarmHost::keep(int count) {
  while (refusal_.empty() && available() + std::ssize(ordered_) < count) {
    auto [ours, theirs] = rank::socket_pair();
    set_patience(ours, kSendPatience);
    channel_->send_frame("", std::array{theirs.get()});
    ordered_.push_back(std::move(ours));
  }
}

WarmHost::Copy WarmHost::take() {
  Copy copy = std::move(copies_.front());
  copies_.pop_front();
  return copy;
}

}  // namespace backstay::agent
