#pragma once

#include <memory>
#include <string>

#include "base/fd.h"

struct ssl_ctx_st;
struct ssl_st;

namespace backstay::ckpt {

// A job's secret: one private key with a self-signed certificate. Each end of a connection shows
// it and trusts nothing else. Thread-safe.
class Secret {
 public:
  // The name in the certificate.
  static constexpr const char* kName = "backstay-job";

  // A new secret, as PEM text.
  static std::string generate();
  // Throws Error unless `pem` is a whole secret.
  explicit Secret(std::string pem);

  // Both the key and the certificate.
  const std::string& pem() const { return pem_; }

 private:
  friend class TrustedSocket;

  std::string pem_;
  std::shared_ptr<ssl_ctx_st> context_;
};

// A connection whose other end has proved, by a TLS handshake, that it has the secret. Messages go
// through TLS. Between messages, and in an order that both ends know, bulk bytes may go over the
// plain socket. It belongs to one thread, which must have SIGPIPE blocked or ignored.
class TrustedSocket {
 public:
  enum class Side { client, server };

  // `socket` must outlive this. `peer` is for errors.
  TrustedSocket(const Fd& socket, const Secret& secret, Side side, std::string peer);

  void send(std::string_view message);
  std::string receive(std::size_t most_bytes);

 private:
  void read(MutableBytes into);

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> session_;
  std::string peer_;
};

}  // namespace backstay::ckpt
