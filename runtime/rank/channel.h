#pragma once

#include <array>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/fd.h"
#include "runtime/rank/protocol.h"

namespace backstay::rank {

struct Delivery {
  Message message;
  std::vector<Fd> descriptors;
};

struct Frame {
  std::string bytes;
  std::vector<Fd> descriptors;
};

// Two connected ends.
std::array<Fd, 2> socket_pair();

// Messages and descriptors over a Unix stream socket. One thread may send while another receives.
class Channel {
 public:
  explicit Channel(Fd socket) : socket_(std::move(socket)) {}

  const Fd& socket() const { return socket_; }

  // A peer that is gone is not an error here: receive() reports it. So it does when the socket's
  // send timeout passes, since half a message can't be taken back.
  void send(const Message& message, std::span<const int> descriptors = {});

  // The next whole message, if one has arrived. Never waits, so a peer that froze in mid-message
  // blocks nobody.
  std::optional<Delivery> receive();

  // The same for other protocols. A frame is two 32-bit counts, of bytes and of descriptors, and
  // then the bytes.
  void send_frame(std::string bytes, std::span<const int> descriptors = {});
  std::optional<Frame> receive_frame();
  // Waits. Nothing at the end of the stream.
  std::optional<Frame> await_frame();

  // Whether receive() has met the end of the stream.
  bool closed() const { return closed_; }

 private:
  std::optional<Frame> take_buffered();
  bool read_more();

  Fd socket_;
  std::string buffer_;
  std::deque<Fd> descriptors_;
  bool closed_ = false;
};

}  // namespace backstay::rank
