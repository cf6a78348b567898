#include "base/socket.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <memory>

#include "base/error.h"

namespace backstay {
namespace {

using Resolved = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Resolved resolve(const Endpoint& endpoint) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const std::string port = std::to_string(endpoint.port);
  if (const int code = getaddrinfo(endpoint.host.c_str(), port.c_str(), &hints, &found)) {
    throw InputError("cannot resolve the host {}: {}", endpoint.host, gai_strerror(code));
  }
  return {found, &freeaddrinfo};
}

Fd open_socket(const addrinfo& address, int type) {
  return Fd(checked(socket(address.ai_family, type | SOCK_CLOEXEC, 0), "open", "a socket"));
}

template <class Value>
void set_option(const Fd& socket, int level, int name, const Value& value) {
  checked(setsockopt(socket.get(), level, name, &value, sizeof value), "set up", "a socket");
}

Endpoint endpoint_of(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), std::atoi(port.data())};
}

// IPv4 before IPv6; 0 for an address that another host couldn't use.
int preference(const ifaddrs& interface) {
  if (interface.ifa_addr == nullptr || (interface.ifa_flags & IFF_RUNNING) == 0) {
    return 0;
  }
  if (interface.ifa_addr->sa_family == AF_INET6) {
    const auto* address = reinterpret_cast<const sockaddr_in6*>(interface.ifa_addr);
    return IN6_IS_ADDR_LINKLOCAL(&address->sin6_addr) ? 0 : 1;
  }
  return interface.ifa_addr->sa_family == AF_INET ? 2 : 0;
}

}  // namespace

Endpoint Endpoint::parse(std::string_view text, int default_port) {
  Endpoint endpoint{std::string(text), default_port};
  const std::size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && (text.find(':') == colon || text[colon - 1] == ']')) {
    endpoint.host = text.substr(0, colon);
    const auto [end, error] = std::from_chars(text.begin() + colon + 1, text.end(), endpoint.port);
    if (error != std::errc() || end != text.end() || endpoint.port < 0 || endpoint.port > 65535) {
      throw InputError("{} has no valid port: write HOST:PORT", text);
    }
  }
  if (endpoint.host.starts_with('[') && endpoint.host.ends_with(']')) {
    endpoint.host = endpoint.host.substr(1, endpoint.host.size() - 2);
  }
  if (endpoint.host.empty()) {
    throw InputError("\"{}\" has no host: write HOST:PORT", text);
  }
  return endpoint;
}

std::string Endpoint::text() const {
  const bool v6 = host.find(':') != std::string::npos;
  return v6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

Fd listen_on(const Endpoint& endpoint) {
  const Resolved address = resolve(endpoint);
  Fd socket = open_socket(*address, SOCK_STREAM);
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  checked(bind(socket.get(), address->ai_addr, address->ai_addrlen), "listen on", endpoint.text());
  checked(listen(socket.get(), SOMAXCONN), "listen on", endpoint.text());
  return socket;
}

Endpoint local_endpoint(const Fd& socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  checked(getsockname(socket.get(), address, &size), "examine", "a socket");
  return endpoint_of(address);
}

void set_patience(const Fd& socket, Seconds patience) {
  const auto micros = std::chrono::duration_cast<std::chrono::microseconds>(patience).count();
  const timeval timeout{micros / 1'000'000, micros % 1'000'000};
  set_option(socket, SOL_SOCKET, SO_SNDTIMEO, timeout);
  set_option(socket, SOL_SOCKET, SO_RCVTIMEO, timeout);
}

Fd connect_to(const Endpoint& endpoint, Seconds patience, const std::stop_token& stop) {
  const Resolved address = resolve(endpoint);
  Fd socket = open_socket(*address, SOCK_STREAM);
  set_patience(socket, patience);
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  const std::stop_callback wake(stop, [number = socket.get()] { shutdown(number, SHUT_RDWR); });
  checked(TEMP_FAILURE_RETRY(connect(socket.get(), address->ai_addr, address->ai_addrlen)),
          "connect to", endpoint.text());
  return socket;
}

void allow_many_sockets() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

Probe probe(const Endpoint& endpoint, Seconds patience) {
  const Resolved address = resolve(endpoint);
  const Fd socket = open_socket(*address, SOCK_STREAM);
  set_patience(socket, patience);
  if (connect(socket.get(), address->ai_addr, address->ai_addrlen) == 0) {
    return Probe::listening;
  }
  return errno == ECONNREFUSED ? Probe::refused : Probe::silent;
}

std::string address_toward(const std::string& host) {
  constexpr int kAnyPort = 9;
  const Resolved address = resolve({host, kAnyPort});
  const Fd socket = open_socket(*address, SOCK_DGRAM);
  if (connect(socket.get(), address->ai_addr, address->ai_addrlen) < 0) {
    throw InputError("this machine has no route to {}", host);
  }
  return local_endpoint(socket).host;
}

std::string interface_address(const std::string& name) {
  ifaddrs* first = nullptr;
  checked(getifaddrs(&first), "list", "the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, &freeifaddrs);
  const ifaddrs* best = nullptr;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const bool wanted =
        name.empty() ? (each->ifa_flags & IFF_LOOPBACK) == 0 : name == each->ifa_name;
    if (wanted && preference(*each) > (best != nullptr ? preference(*best) : 0)) {
      best = each;
    }
  }
  if (best == nullptr && !name.empty()) {
    throw InputError("this machine has no running network interface named {}", name);
  }
  return best != nullptr ? endpoint_of(best->ifa_addr).host : "127.0.0.1";
}

bool is_loopback(const std::string& numeric_address) {
  return numeric_address.starts_with("127.") || numeric_address == "::1";
}

std::string host_name() {
  std::array<char, NI_MAXHOST> name{};
  checked(gethostname(name.data(), name.size() - 1), "read", "the host's name");
  return name.data();
}

}  // namespace backstay
