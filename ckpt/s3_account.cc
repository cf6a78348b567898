#include "ckpt/s3_account.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <nlohmann/json.hpp>

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"

namespace backstay::ckpt {
namespace {

constexpr int kDefaultAttempts = 8;
constexpr Seconds kExpiryMargin{300};

std::string variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string profile_name() {
  return variable("AWS_PROFILE", "default");
}

Profile read_profile() {
  const std::string folder = variable("HOME") + "/.aws/";
  Profile profile;
  for (const std::string& path : {variable("AWS_SHARED_CREDENTIALS_FILE", folder + "credentials"),
                                  variable("AWS_CONFIG_FILE", folder + "config")}) {
    if (std::error_code ignored; std::filesystem::exists(path, ignored)) {
      profile.merge(parse_profile(read_file(path), profile_name()));
    }
  }
  return profile;
}

std::string output_of(const std::string& command) {
  std::FILE* pipe = popen(command.c_str(), "re");
  if (pipe == nullptr) {
    throw_errno("run", "the profile's credential_process");
  }
  std::array<char, 64 * kKiB> buffer;
  const std::size_t size = std::fread(buffer.data(), 1, buffer.size(), pipe);
  if (pclose(pipe) != 0) {
    throw Error("the credential_process of AWS profile {} failed", profile_name());
  }
  return {buffer.data(), size};
}

S3Credentials find_credentials() {
  if (!variable("AWS_ACCESS_KEY_ID").empty()) {
    return {variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"),
            variable("AWS_SESSION_TOKEN")};
  }
  Profile profile = read_profile();
  if (profile.contains("aws_access_key_id")) {
    return {profile["aws_access_key_id"], profile["aws_secret_access_key"],
            profile["aws_session_token"]};
  }
  if (profile.contains("credential_process")) {
    return parse_process_output(output_of(profile["credential_process"]));
  }
  throw Error(
      "there are no S3 credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give AWS "
      "profile {} keys or a credential_process",
      profile_name());
}

// RFC 3339.
double parse_time(const std::string& text) {
  std::tm time{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &time);
  if (rest == nullptr ||
      strptime(rest + std::strspn(rest, ".0123456789"), "%z", &time) == nullptr) {
    throw Error("the Expiration from the credential_process is not an RFC 3339 time");
  }
  const long offset = time.tm_gmtoff;
  return static_cast<double>(timegm(&time) - offset);
}

// Both become part of each request's URL, where a stray character would change its host or path.
void check_address(const std::string& endpoint, const std::string& region) {
  // It may hold a password, so it isn't shown.
  if (endpoint.find_first_of("@?#") != std::string::npos) {
    throw InputError(
        "the S3 endpoint can't have a user name, a password, a query or a fragment: write "
        "https://HOST[:PORT], and give keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  }
  if (!endpoint.empty() && !endpoint.starts_with("http://") && !endpoint.starts_with("https://")) {
    throw InputError("the S3 endpoint {} must start with https:// or http://", endpoint);
  }
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  if (!std::ranges::all_of(region, is_allowed)) {
    throw InputError("{} is not the name of an S3 region", region);
  }
}

}  // namespace

Profile parse_profile(std::string_view text, const std::string& name) {
  Profile profile;
  bool inside = false;
  while (!text.empty()) {
    const std::size_t length = std::min(text.find('\n'), text.size() - 1) + 1;
    const std::string_view line = trimmed(text.substr(0, text.find('\n')));
    text.remove_prefix(length);
    const std::size_t separator = line.find_first_of("=:");
    if (line.starts_with('[')) {
      const std::string_view title = trimmed(line.substr(1, line.find(']') - 1));
      inside = title == name || (title.starts_with("profile ") && trimmed(title.substr(8)) == name);
    } else if (inside && separator != std::string_view::npos && line[0] != '#' && line[0] != ';') {
      std::string key(trimmed(line.substr(0, separator)));
      std::ranges::transform(key, key.begin(), [](unsigned char c) { return std::tolower(c); });
      profile[key] = trimmed(line.substr(separator + 1));
    }
  }
  return profile;
}

S3Credentials parse_process_output(std::string_view json) {
  const auto fields = nlohmann::json::parse(json, nullptr, false);
  const auto text = [&](const char* name) {
    return fields.contains(name) && fields[name].is_string() ? fields[name].get<std::string>() : "";
  };
  S3Credentials credentials{text("AccessKeyId"), text("SecretAccessKey"), text("SessionToken")};
  if (credentials.key.empty() || credentials.secret.empty()) {
    throw Error("the credential_process must print JSON with an AccessKeyId and a SecretAccessKey");
  }
  if (!text("Expiration").empty()) {
    credentials.expiry = parse_time(text("Expiration"));
  }
  return credentials;
}

S3Account::S3Account() {
  Profile profile = read_profile();
  profile.try_emplace("region", "us-east-1");
  region_ = variable("AWS_REGION", variable("AWS_DEFAULT_REGION", profile["region"]));
  endpoint_ =
      variable("AWS_ENDPOINT_URL_S3", variable("AWS_ENDPOINT_URL", profile["endpoint_url"]));
  endpoint_.erase(endpoint_.find_last_not_of('/') + 1);
  check_address(endpoint_, region_);
  const int attempts = std::atoi(variable("AWS_MAX_ATTEMPTS", profile["max_attempts"]).c_str());
  attempts_ = attempts > 0 ? attempts : kDefaultAttempts;
  certificates_ = variable("AWS_CA_BUNDLE", profile["ca_bundle"]);
}

S3Credentials S3Account::credentials() {
  const std::scoped_lock lock(mutex_);
  if (!credentials_ ||
      (credentials_->expiry && *credentials_->expiry < unix_seconds() + kExpiryMargin.count())) {
    credentials_ = find_credentials();
  }
  return *credentials_;
}

void S3Account::forget_credentials() {
  const std::scoped_lock lock(mutex_);
  credentials_.reset();
}

}  // namespace backstay::ckpt
