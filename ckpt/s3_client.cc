#include "ckpt/s3_client.h"

#include <curl/curl.h>
#include <fmt/format.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <pugixml.hpp>
#include <random>
#include <thread>

#include "base/clock.h"
#include "base/error.h"

namespace backstay::ckpt {
namespace {

constexpr long kConnectSeconds = 10;
constexpr long kSilentSeconds = 30;
constexpr Seconds kFirstBackoff{0.1};
constexpr Seconds kLongestBackoff{10};
constexpr std::size_t kLargestReply = 16 * kMiB;

// As signatures want it: all but the unreserved characters and those in `kept`.
std::string escaped(std::string_view text, std::string_view kept = "") {
  std::string out;
  for (const char c : text) {
    const bool plain = std::isalnum(static_cast<unsigned char>(c)) != 0 ||
                       std::string_view("-._~").find(c) != std::string_view::npos ||
                       kept.find(c) != std::string_view::npos;
    out += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return out;
}

// libcurl before 8.3 signs the query as it is given, so it is sorted and every name has its "=".
std::string target_of(const S3Request& request) {
  std::string target = "/" + escaped(request.key, "/");
  char separator = '?';
  for (const auto& [name, value] : request.query) {
    target += fmt::format("{}{}={}", std::exchange(separator, '&'), name, escaped(value));
  }
  return target;
}

auto headers_of(const S3Request& request, const S3Credentials& credentials) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
  SHA256(reinterpret_cast<const unsigned char*>(request.body.data()), request.body.size(),
         hash.data());
  std::vector<std::string> lines = request.headers;
  lines.push_back(fmt::format("x-amz-content-sha256: {:02x}", fmt::join(hash, "")));
  lines.emplace_back("Content-Type: application/octet-stream");
  if (!credentials.token.empty()) {
    lines.push_back("x-amz-security-token: " + credentials.token);
  }
  curl_slist* list = nullptr;
  for (const std::string& line : lines) {
    list = curl_slist_append(list, line.c_str());
  }
  return std::unique_ptr<curl_slist, void (*)(curl_slist*)>(list, &curl_slist_free_all);
}

struct Receiver {
  static std::size_t receive(const char* data, std::size_t, std::size_t size, void* context) {
    Receiver& self = *static_cast<Receiver*>(context);
    long status = 0;
    curl_easy_getinfo(self.curl, CURLINFO_RESPONSE_CODE, &status);
    if (!self.direct || status / 100 != 2) {
      return self.body.append(data, size).size() <= kLargestReply ? size : 0;
    }
    if (size > self.rest.size()) {
      return 0;
    }
    std::copy_n(reinterpret_cast<const std::byte*>(data), size, self.rest.begin());
    self.rest = self.rest.subspan(size);
    return size;
  }

  CURL* curl;
  MutableBytes rest;
  bool direct = !rest.empty();
  std::string body;
};

void aim(CURL* curl, const S3Request& request, const std::string& url, Receiver& receiver) {
  const std::string_view method = request.method;
  curl_easy_setopt(curl, CURLOPT_URL, (url + target_of(request)).c_str());
  curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request.method);
  if (method == "HEAD") {
    curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
  } else if (method == "PUT" || method == "POST") {
    const void* body = request.body.empty() ? static_cast<const void*>("") : request.body.data();
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, curl_off_t(request.body.size()));
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
  }
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Receiver::receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &receiver);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, static_cast<long>(512 * kKiB));
  curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, static_cast<long>(512 * kKiB));
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kSilentSeconds);
}

std::string header_of(CURL* curl, const char* name) {
  curl_header* header = nullptr;
  const bool found = curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK;
  return found ? header->value : "";
}

S3Reply reply_of(Receiver& receiver) {
  S3Reply reply{.body = std::move(receiver.body)};
  curl_easy_getinfo(receiver.curl, CURLINFO_RESPONSE_CODE, &reply.status);
  curl_off_t length = 0;
  curl_easy_getinfo(receiver.curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
  reply.content_length = std::max<curl_off_t>(length, 0);
  reply.etag = header_of(receiver.curl, "ETag");
  reply.upload_mark = header_of(receiver.curl, kUploadMarkHeader);
  pugi::xml_document xml;
  xml.load_buffer(reply.body.data(), reply.body.size());
  if (const pugi::xml_node error = xml.child("Error")) {
    reply.code = error.child_value("Code");
    reply.problem = fmt::format("{} ({})", error.child_value("Message"), reply.code);
  } else if (reply.status / 100 != 2) {
    reply.problem =
        reply.status == 404 ? "there is no such object" : fmt::format("status {}", reply.status);
  } else if (!receiver.rest.empty()) {
    reply.problem = "it is shorter than it should be";
  }
  return reply;
}

bool may_pass(const S3Reply& reply) {
  // 409 is a race between conditional writes, and 200 an error that came after its header.
  constexpr std::array<long, 9> kStatuses = {0, 200, 408, 409, 429, 500, 502, 503, 504};
  return std::ranges::count(kStatuses, reply.status) > 0 || reply.code == "RequestTimeout" ||
         reply.code == "ExpiredToken";
}

}  // namespace

S3Client::S3Client(const std::string& bucket) {
  if (static const CURLcode result = curl_global_init(CURL_GLOBAL_DEFAULT); result != CURLE_OK) {
    throw Error("cannot start libcurl: {}", curl_easy_strerror(result));
  }
  const std::string amazon = fmt::format("s3.{}.amazonaws.com", account_.region());
  if (!account_.endpoint().empty()) {
    url_ = fmt::format("{}/{}", account_.endpoint(), bucket);
  } else if (bucket.find('.') != std::string::npos) {
    // As part of the host's name, it wouldn't match the certificate.
    url_ = fmt::format("https://{}/{}", amazon, bucket);
  } else {
    url_ = fmt::format("https://{}.{}", bucket, amazon);
  }
}

S3Reply S3Client::send(const S3Request& request) {
  for (int tries = 1;; ++tries) {
    S3Reply reply = attempt(request);
    reply.retried = tries > 1;
    if (reply.ok() || !may_pass(reply) || tries >= account_.attempts()) {
      return reply;
    }
    if (reply.code == "ExpiredToken") {
      account_.forget_credentials();
    }
    std::random_device random;
    const Seconds longest = std::min(kLongestBackoff, kFirstBackoff * std::exp2(tries - 1));
    std::this_thread::sleep_for(longest * std::uniform_real_distribution(0.25, 1.0)(random));
  }
}

S3Reply S3Client::attempt(const S3Request& request) {
  const S3Credentials credentials = account_.credentials();
  const auto headers = headers_of(request, credentials);
  Handle handle = take_handle();
  CURL* curl = handle.get();
  Receiver receiver{curl, request.into};
  aim(curl, request, url_, receiver);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_AWS_SIGV4,
                   fmt::format("aws:amz:{}:s3", account_.region()).c_str());
  curl_easy_setopt(curl, CURLOPT_USERNAME, credentials.key.c_str());
  curl_easy_setopt(curl, CURLOPT_PASSWORD, credentials.secret.c_str());
  if (!account_.certificates().empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, account_.certificates().c_str());
  }
  if (const CURLcode result = curl_easy_perform(curl); result != CURLE_OK) {
    return {.problem = fmt::format("{}: {}", url_, curl_easy_strerror(result))};
  }
  S3Reply reply = reply_of(receiver);
  curl_easy_reset(curl);
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(handle));
  return reply;
}

S3Client::Handle S3Client::take_handle() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) {
    return {curl_easy_init(), &curl_easy_cleanup};
  }
  Handle handle = std::move(idle_.back());
  idle_.pop_back();
  return handle;
}

}  // namespace backstay::ckpt
