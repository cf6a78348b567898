#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace backstay::ckpt {

struct S3Credentials {
  std::string key;
  std::string secret;
  std::string token;
  // In Unix seconds.
  std::optional<double> expiry;
};

// Where S3 is and who we are there, from AWS's environment variables and the profile in its two
// files. Instance and container metadata services are never asked. Thread-safe.
class S3Account {
 public:
  S3Account();

  const std::string& region() const { return region_; }
  // Empty for Amazon's own.
  const std::string& endpoint() const { return endpoint_; }
  // For each request.
  int attempts() const { return attempts_; }
  const std::string& certificates() const { return certificates_; }

  // Gets new ones shortly before they expire. Throws Error if there are none.
  S3Credentials credentials();
  // The server says that they have expired.
  void forget_credentials();

 private:
  std::string region_;
  std::string endpoint_;
  int attempts_;
  std::string certificates_;
  std::mutex mutex_;
  std::optional<S3Credentials> credentials_;
};

using Profile = std::map<std::string, std::string>;

// The settings under "[name]" or "[profile name]" in the text of an AWS file.
Profile parse_profile(std::string_view text, const std::string& name);
// What a `credential_process` printed. Throws Error, which never quotes it.
S3Credentials parse_process_output(std::string_view json);

}  // namespace backstay::ckpt
