#include "kernels/cpu/mesh.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <sstream>
#include <system_error>

// Each rank calls the ranks below it and answers those above.
namespace backstay::kernels::cpu {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

// A caller's first bytes. The token is the listener's, so that a caller from an earlier
// generation, whose listener had the same port, is told apart.
struct Greeting {
  std::uint64_t token = 0;
  std::int64_t rank = 0;
};

using Address = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Address parse_address(const std::string& host, const std::string& port) {
  const addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(host.c_str(), port.c_str(), &hints, &found); code != 0) {
    throw Error("'{}' is not a numeric address: {}", host, gai_strerror(code));
  }
  return {found, freeaddrinfo};
}

Fd open_socket(const Address& address) {
  return Fd(checked(socket(address->ai_family, SOCK_STREAM | kSocketFlags, 0), "open", "a socket"));
}

Fd listen_on(const std::string& host) {
  const Address address = parse_address(host, "0");
  Fd listener = open_socket(address);
  checked(bind(listener.get(), address->ai_addr, address->ai_addrlen), "bind to", host);
  checked(listen(listener.get(), SOMAXCONN), "listen on", host);
  return listener;
}

int port_of(const Fd& listener) {
  sockaddr_in6 address = {};  // IPv4's port lies at the same offset.
  socklen_t size = sizeof address;
  checked(getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size), "examine",
          "a socket");
  return ntohs(address.sin6_port);
}

void wait_for_any(std::vector<pollfd> sockets, const Fd& cancel) {
  sockets.push_back({cancel.get(), POLLIN});
  checked(TEMP_FAILURE_RETRY(poll(sockets.data(), sockets.size(), -1)), "wait for", "other ranks");
  if (sockets.back().revents != 0) {
    throw Disconnected("connecting to the other ranks was aborted");
  }
}

Fd call(const std::string& card, Rank caller, const Fd& cancel) {
  std::string host;
  std::string port;
  Greeting greeting = {.rank = caller.value};
  std::istringstream(card) >> host >> port >> greeting.token;
  const Address address = parse_address(host, port);
  Fd peer = open_socket(address);
  if (connect(peer.get(), address->ai_addr, address->ai_addrlen) == 0 || errno == EINPROGRESS) {
    wait_for_any({{peer.get(), POLLOUT}}, cancel);
    if (send(peer.get(), &greeting, sizeof greeting, MSG_NOSIGNAL) == sizeof greeting) {
      return peer;
    }
  }
  throw Disconnected("cannot connect to the rank at {} port {}: {}", host, port,
                     std::generic_category().message(errno));
}

struct Caller {
  Fd socket;
  Greeting greeting;
  std::size_t received = 0;

  // Reads what has come of the greeting, and drops a connection that has ended.
  bool has_greeted() {
    const auto count = recv(socket.get(), reinterpret_cast<char*>(&greeting) + received,
                            sizeof greeting - received, 0);
    if (count > 0) {
      received += count;
    } else if (count == 0 || errno != EAGAIN) {
      socket = Fd();
    }
    return received == sizeof greeting;
  }
};

void answer(const Fd& listener, std::uint64_t token, Rank self, const Fd& cancel,
            std::vector<Fd>& peers) {
  std::vector<Caller> callers;
  for (std::int64_t missing = std::ssize(peers) - self.value - 1; missing > 0;) {
    std::vector<pollfd> sockets = {{listener.get(), POLLIN}};
    for (const Caller& caller : callers) {
      sockets.push_back({caller.socket.get(), POLLIN});
    }
    wait_for_any(std::move(sockets), cancel);
    if (Fd accepted(accept4(listener.get(), nullptr, nullptr, kSocketFlags)); accepted) {
      callers.push_back({std::move(accepted)});
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
      throw_errno("accept", "another rank's connection");
    }
    for (Caller& caller : callers) {
      if (!caller.has_greeted()) {
        continue;
      }
      Fd socket = std::move(caller.socket);
      const auto [shown, rank] = caller.greeting;
      if (shown == token && rank > self.value && rank < std::ssize(peers) && !peers[rank]) {
        peers[rank] = std::move(socket);
        --missing;
      }
    }
    std::erase_if(callers, [](const Caller& caller) { return !caller.socket; });
  }
}

}  // namespace

std::vector<Fd> connect_mesh(const Membership& membership, const Exchange& exchange,
                             const Fd& cancel) {
  const Fd listener = listen_on(membership.address);
  std::uint64_t token = 0;
  checked(getrandom(&token, sizeof token, 0), "draw", "a random token");
  const auto cards =
      exchange(fmt::format("{} {} {}", membership.address, port_of(listener), token));

  std::vector<Fd> peers(membership.ranks);
  for (std::int64_t peer = 0; peer < membership.rank.value; ++peer) {
    peers[peer] = call(cards.at(peer), membership.rank, cancel);
  }
  answer(listener, token, membership.rank, cancel, peers);
  for (const Fd& peer : peers) {
    const int on = 1;
    if (peer) {
      setsockopt(peer.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    }
  }
  return peers;
}

}  // namespace backstay::kernels::cpu
