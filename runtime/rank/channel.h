#pragma once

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

  // Whether receive() has met the end of the stream.
  bool closed() const { return closed_; }

 private:
  std::optional<Delivery> take_buffered();
  bool read_more();

  Fd socket_;
  std::string buffer_;
  std::deque<Fd> descriptors_;
  bool closed_ = false;
};

}  // namespace backstay::rank
