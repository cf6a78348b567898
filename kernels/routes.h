#pragma once

#include <span>
#include <vector>

#include "kernels/communicator.h"

namespace backstay::kernels {

// The messages of one transfer, sorted by how they travel, without the empty ones.
struct Routes {
  struct Copy {
    const void* from;
    void* to;
    std::size_t bytes;
  };

  std::vector<Copy> copies;
  std::vector<Message> sends;
  std::vector<Message> receives;
};

// Throws Error if a peer doesn't exist, or if a rank's messages to itself don't pair up.
inline Routes route(const Membership& membership, std::span<const Message> sends,
                    std::span<const Message> receives) {
  const auto sort = [&](std::span<const Message> messages, std::vector<Message>& remote) {
    std::vector<Message> own;
    for (const Message& message : messages) {
      if (message.peer < 0 || message.peer >= membership.ranks) {
        throw Error("a message names rank {}, in a group of {}", message.peer, membership.ranks);
      }
      if (message.bytes > 0) {
        (message.peer == membership.rank.value ? own : remote).push_back(message);
      }
    }
    return own;
  };
  Routes routes;
  const std::vector<Message> from = sort(sends, routes.sends);
  const std::vector<Message> to = sort(receives, routes.receives);
  if (!std::ranges::equal(from, to, {}, &Message::bytes, &Message::bytes)) {
    throw Error("what a rank sends to itself differs in size from what it receives");
  }
  for (std::size_t i = 0; i < from.size(); ++i) {
    routes.copies.push_back({from[i].data, to[i].data, to[i].bytes});
  }
  return routes;
}

}  // namespace backstay::kernels
