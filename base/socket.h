#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/fd.h"

namespace backstay {

// A TCP address. The host is a name or a numeric address of either family.
struct Endpoint {
  std::string host;
  int port = 0;

  // Reads "host", "host:port" or "[v6]:port". Throws InputError.
  static Endpoint parse(std::string_view text, int default_port = 0);
  std::string text() const;
};

// Port 0 takes any free port.
Fd listen_on(const Endpoint& endpoint);
Endpoint local_endpoint(const Fd& socket);

// The connection, and each later read and write, fails after `patience` without progress.
Fd connect_to(const Endpoint& endpoint, Seconds patience, const std::stop_token& stop = {});
void set_patience(const Fd& socket, Seconds patience);

// Raises this process's limit on descriptors, often 1,024, as far as it may.
void allow_many_sockets();

enum class Probe { listening, refused, silent };
Probe probe(const Endpoint& endpoint, Seconds patience);

// The numeric address from which this machine would reach `host`. Sends nothing.
std::string address_toward(const std::string& host);
// The address of the named interface or, given no name, of the first that is up and isn't
// loopback. A machine that has none gets the loopback address.
std::string interface_address(const std::string& name);
bool is_loopback(const std::string& numeric_address);
std::string host_name();

}  // namespace backstay
