#include "ckpt/secret.h"

#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <utility>

#include "base/error.h"

namespace backstay::ckpt {
namespace {

template <class Object, class Result>
auto own(Object* object, Result (*release)(Object*)) {
  return std::unique_ptr<Object, Result (*)(Object*)>(object, release);
}

auto reader_of(const std::string& text) {
  return own(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), &BIO_free);
}

// OpenSSL's last error on this thread, which it then forgets.
std::string last_reason() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "the connection closed or timed out";
}

// Calls an OpenSSL function again if a signal cut it short.
template <class Call>
bool succeeds(Call call) {
  int result = 0;
  do {
    errno = 0;
    result = call();
  } while (result != 1 && errno == EINTR);
  return result == 1;
}

}  // namespace

std::string Secret::generate() {
  const auto key = own(EVP_EC_gen("P-256"), &EVP_PKEY_free);
  const auto certificate = own(X509_new(), &X509_free);
  const auto text = own(BIO_new(BIO_s_mem()), &BIO_free);
  X509* made = certificate.get();
  X509_NAME* name = X509_get_subject_name(made);
  const auto* common_name = reinterpret_cast<const unsigned char*>(kName);
  // Valid for all time, so that no node's clock matters.
  const bool written =
      key && X509_set_version(made, X509_VERSION_3) == 1 &&
      ASN1_INTEGER_set(X509_get_serialNumber(made), 1) == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notBefore(made), "19700101000000Z") == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notAfter(made), "99991231235959Z") == 1 &&
      X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, common_name, -1, -1, 0) == 1 &&
      X509_set_issuer_name(made, name) == 1 && X509_set_pubkey(made, key.get()) == 1 &&
      X509_sign(made, key.get(), EVP_sha256()) > 0 && PEM_write_bio_X509(text.get(), made) == 1 &&
      PEM_write_bio_PrivateKey(text.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) == 1;
  if (!written) {
    throw Error("cannot make the job's secret: {}", last_reason());
  }
  char* data = nullptr;
  const long size = BIO_get_mem_data(text.get(), &data);
  return {data, static_cast<std::size_t>(size)};
}

Secret::Secret(std::string pem)
    : pem_(std::move(pem)), context_(SSL_CTX_new(TLS_method()), &SSL_CTX_free) {
  const auto certificate =
      own(PEM_read_bio_X509(reader_of(pem_).get(), nullptr, nullptr, nullptr), &X509_free);
  const auto key = own(PEM_read_bio_PrivateKey(reader_of(pem_).get(), nullptr, nullptr, nullptr),
                       &EVP_PKEY_free);
  SSL_CTX* context = context_.get();
  if (!certificate || !key || SSL_CTX_use_certificate(context, certificate.get()) != 1 ||
      SSL_CTX_use_PrivateKey(context, key.get()) != 1 ||
      X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate.get()) != 1) {
    throw Error("it is not a key with its certificate: {}", last_reason());
  }
  // Otherwise every handshake would fail, and gRPC doesn't say why.
  if (X509_check_host(certificate.get(), kName, 0, 0, nullptr) != 1) {
    throw Error("its certificate is not for the name {}", kName);
  }
  if (X509_cmp_current_time(X509_get0_notAfter(certificate.get())) <= 0) {
    throw Error("its certificate has expired");
  }
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  // A ticket would be a TLS record that the peer doesn't expect among plain bytes.
  SSL_CTX_set_num_tickets(context, 0);
}

TrustedSocket::TrustedSocket(const Fd& socket, const Secret& secret, Side side, std::string peer)
    : session_(SSL_new(secret.context_.get()), &SSL_free), peer_(std::move(peer)) {
  SSL* session = session_.get();
  const auto handshake = side == Side::client ? &SSL_connect : &SSL_accept;
  if (SSL_set_fd(session, socket.get()) != 1 || !succeeds([&] { return handshake(session); })) {
    throw Error("{} didn't prove that it has this job's secret: {}", peer_, last_reason());
  }
}

void TrustedSocket::send(std::string_view message) {
  const std::uint64_t size = message.size();
  const std::string bytes =
      std::string(text_of(std::as_bytes(std::span(&size, 1)))).append(message);
  std::size_t sent = 0;
  if (!succeeds([&] { return SSL_write_ex(session_.get(), bytes.data(), bytes.size(), &sent); })) {
    throw Error("cannot write to {}: {}", peer_, last_reason());
  }
}

std::string TrustedSocket::receive(std::size_t most_bytes) {
  std::uint64_t size = 0;
  read(std::as_writable_bytes(std::span(&size, 1)));
  if (size > most_bytes) {
    throw Error("{} sent a message of {} bytes, and the limit is {}", peer_, size, most_bytes);
  }
  std::string message(size, '\0');
  read(std::as_writable_bytes(std::span(message)));
  return message;
}

void TrustedSocket::read(MutableBytes into) {
  for (std::size_t count = 0; !into.empty(); into = into.subspan(count)) {
    if (!succeeds([&] { return SSL_read_ex(session_.get(), into.data(), into.size(), &count); })) {
      throw Error("cannot read from {}: {}", peer_, last_reason());
    }
  }
}

}  // namespace backstay::ckpt
