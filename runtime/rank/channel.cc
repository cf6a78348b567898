#include "runtime/rank/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace backstay::rank {
namespace {

constexpr std::size_t kMostDescriptors = 16;

struct Header {
  std::uint32_t bytes;
  std::uint32_t descriptors;
};

// A msghdr for one buffer, with room for descriptors.
struct Envelope {
  Envelope(char* data, std::size_t size) : vector{data, size} {
    header.msg_iov = &vector;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  void enclose(std::span<const int> descriptors) {
    if (descriptors.empty()) {
      header.msg_controllen = 0;
      return;
    }
    header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
  }

  std::span<const int> enclosed() const {
    const cmsghdr* rights = CMSG_FIRSTHDR(&header);
    if (rights == nullptr) {
      return {};
    }
    return {reinterpret_cast<const int*>(CMSG_DATA(rights)),
            (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int)};
  }

  iovec vector;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostDescriptors * sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

std::array<Fd, 2> socket_pair() {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "open", "a socket pair");
  return {Fd(ends[0]), Fd(ends[1])};
}

void Channel::send(const Message& message, std::span<const int> descriptors) {
  send_frame(encode(message), descriptors);
}

std::optional<Delivery> Channel::receive() {
  auto frame = receive_frame();
  if (!frame) {
    return std::nullopt;
  }
  return Delivery{decode(frame->bytes), std::move(frame->descriptors)};
}

void Channel::send_frame(std::string bytes, std::span<const int> descriptors) {
  if (descriptors.size() > kMostDescriptors) {
    throw Error("a message can't carry {} descriptors", descriptors.size());
  }
  const Header header{static_cast<std::uint32_t>(bytes.size()),
                      static_cast<std::uint32_t>(descriptors.size())};
  bytes.insert(0, reinterpret_cast<const char*>(&header), sizeof header);
  for (std::size_t sent = 0; sent < bytes.size();) {
    Envelope envelope(bytes.data() + sent, bytes.size() - sent);
    envelope.enclose(sent == 0 ? descriptors : std::span<const int>());
    const auto count = TEMP_FAILURE_RETRY(sendmsg(socket_.get(), &envelope.header, MSG_NOSIGNAL));
    if (count < 0) {
      shutdown(socket_.get(), SHUT_RDWR);
      return;
    }
    sent += count;
  }
}

std::optional<Frame> Channel::receive_frame() {
  do {
    if (auto frame = take_buffered()) {
      return frame;
    }
  } while (read_more());
  return std::nullopt;
}

std::optional<Frame> Channel::await_frame() {
  while (true) {
    if (auto frame = receive_frame(); frame || closed_) {
      return frame;
    }
    pollfd readable{socket_.get(), POLLIN, 0};
    poll(&readable, 1, -1);
  }
}

std::optional<Frame> Channel::take_buffered() {
  Header header{};
  if (buffer_.size() < sizeof header) {
    return std::nullopt;
  }
  std::memcpy(&header, buffer_.data(), sizeof header);
  if (buffer_.size() < sizeof header + header.bytes) {
    return std::nullopt;
  }
  if (header.descriptors > descriptors_.size()) {
    throw Error("descriptors were lost between a rank and its agent; raise `ulimit -n`");
  }
  Frame frame{buffer_.substr(sizeof header, header.bytes), {}};
  buffer_.erase(0, sizeof header + header.bytes);
  while (frame.descriptors.size() < header.descriptors) {
    frame.descriptors.push_back(std::move(descriptors_.front()));
    descriptors_.pop_front();
  }
  return frame;
}

bool Channel::read_more() {
  std::array<char, 64 * kKiB> bytes;
  Envelope envelope(bytes.data(), bytes.size());
  const auto count = recvmsg(socket_.get(), &envelope.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (count <= 0) {
    closed_ = count == 0 || errno != EAGAIN;
    return false;
  }
  buffer_.append(bytes.data(), count);
  for (const int number : envelope.enclosed()) {
    descriptors_.emplace_back(number);
  }
  return true;
}

}  // namespace backstay::rank
