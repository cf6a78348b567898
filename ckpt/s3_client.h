#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "ckpt/s3_account.h"

namespace backstay::ckpt {

// Metadata that tells which multipart upload made an object.
constexpr const char* kUploadMarkHeader = "x-amz-meta-backstay-upload";

struct S3Request {
  const char* method;
  // Empty for the bucket itself.
  std::string key;
  std::map<std::string, std::string> query;
  std::vector<std::string> headers;
  Bytes body;
  // Where the body of a successful answer goes, if not into the reply. It must fill this exactly.
  MutableBytes into;
};

struct S3Reply {
  // 0 if no whole answer came.
  long status = 0;
  std::string body;
  std::string etag;
  std::string upload_mark;
  std::uint64_t content_length = 0;
  // S3's name for what went wrong, and what to tell the user. S3 can fail with status 200.
  std::string code;
  std::string problem;
  // An earlier attempt failed, and may have taken effect all the same.
  bool retried = false;

  bool ok() const { return problem.empty(); }
};

// Signed requests to one bucket. It has no thread, and its connections close with it. Thread-safe.
class S3Client {
 public:
  explicit S3Client(const std::string& bucket);

  // Tries again, with backoff, after failures that may pass. Returns the last reply.
  S3Reply send(const S3Request& request);

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  S3Reply attempt(const S3Request& request);
  Handle take_handle();

  S3Account account_;
  std::string url_;
  std::mutex mutex_;
  std::vector<Handle> idle_;
};

}  // namespace backstay::ckpt
