#include "ckpt/s3_store.h"

#include <algorithm>
#include <deque>
#include <future>
#include <pugixml.hpp>
#include <random>
#include <set>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "ckpt/s3_client.h"

namespace backstay::ckpt {
namespace {

constexpr std::size_t kFirstPartBytes = 8 * kMiB;
// An upload has at most 10,000 parts, so they grow.
constexpr std::size_t kPartsPerDoubling = 1000;
constexpr std::size_t kPartsInFlight = 4;
constexpr std::size_t kRangeBytes = 4 * kMiB;
constexpr std::size_t kRangesInFlight = 8;

struct Object {
  S3Reply try_to(S3Request request) const {
    request.key = key;
    return client->send(request);
  }
  S3Reply require(S3Reply reply, std::string_view action) const {
    if (!reply.ok()) {
      throw Error("cannot {} {}: {}", action, url, reply.problem);
    }
    return reply;
  }
  S3Reply send(std::string_view action, S3Request request) const {
    return require(try_to(std::move(request)), action);
  }
  // Refuses any other answer, such as a proxy's page, which would otherwise read as empty.
  pugi::xml_document xml_of(const S3Reply& reply, const char* root) const {
    pugi::xml_document xml;
    if (!xml.load_buffer(reply.body.data(), reply.body.size()) || !xml.child(root)) {
      throw Error("the answer about {} is not S3's {}", url, root);
    }
    return xml;
  }

  std::shared_ptr<S3Client> client;
  std::string key;
  std::string url;
};

class Upload : public Store::Writer {
 public:
  explicit Upload(Object object) : object_(std::move(object)) {}

  // Parts cost money until their upload is completed or aborted.
  ~Upload() override {
    in_flight_.clear();
    try {
      if (!id_.empty()) {
        object_.try_to({.method = "DELETE", .query = {{"uploadId", id_}}});
      }
    } catch (const Error&) {
      // The failure that led here has been reported.
    }
  }

  void append(Bytes bytes, const Progress& progress) override {
    for (std::size_t done = 0; done < bytes.size();) {
      const std::size_t part_bytes = kFirstPartBytes << parts_ / kPartsPerDoubling;
      if (part_.size() == part_bytes) {
        send_part();
        continue;
      }
      const Bytes taken =
          bytes.subspan(done, std::min(part_bytes - part_.size(), bytes.size() - done));
      part_.append(text_of(taken));
      done += taken.size();
      if (progress) {
        progress(done);
      }
    }
  }

  void finish() override {
    if (id_.empty()) {
      object_.send("write", {.method = "PUT", .body = bytes_of(part_)});
      return;
    }
    send_part();
    await_parts(0);
    std::ostringstream body;
    completion_.save(body, "", pugi::format_raw);
    const S3Reply reply = object_.try_to(
        {.method = "POST", .query = {{"uploadId", id_}}, .body = bytes_of(body.view())});
    // Either an attempt whose answer was lost completed it, or it was aborted.
    const bool done_before = reply.retried && reply.code == "NoSuchUpload" &&
                             object_.try_to({"HEAD"}).upload_mark == mark_;
    if (!done_before) {
      object_.xml_of(object_.require(reply, "write"), "CompleteMultipartUploadResult");
    }
    id_.clear();
  }

 private:
  void send_part() {
    if (id_.empty()) {
      std::random_device random;
      mark_ = fmt::format("{:08x}{:08x}", random(), random());
      const std::string header = fmt::format("{}: {}", kUploadMarkHeader, mark_);
      const S3Reply reply = object_.send(
          "write", {.method = "POST", .query = {{"uploads", ""}}, .headers = {header}});
      id_ = object_.xml_of(reply, "InitiateMultipartUploadResult")
                .first_child()
                .child_value("UploadId");
      completion_.append_child("CompleteMultipartUpload");
    }
    await_parts(kPartsInFlight - 1);
    const S3Request request{.method = "PUT",
                            .query = {{"partNumber", std::to_string(++parts_)}, {"uploadId", id_}}};
    in_flight_.push_back(std::async(
        std::launch::async, [this, request = request, part = std::exchange(part_, {})]() mutable {
          request.body = bytes_of(part);
          return object_.send("write", request).etag;
        }));
    part_.reserve(kFirstPartBytes);
  }

  void await_parts(std::size_t most_left) {
    for (; in_flight_.size() > most_left; in_flight_.pop_front()) {
      pugi::xml_node part = completion_.first_child().append_child("Part");
      part.append_child("PartNumber").text() = parts_ - in_flight_.size() + 1;
      part.append_child("ETag").text() = in_flight_.front().get().c_str();
    }
  }

  Object object_;
  std::string id_;
  std::string mark_;
  std::string part_;
  std::size_t parts_ = 0;
  pugi::xml_document completion_;
  std::deque<std::future<std::string>> in_flight_;
};

class Download : public Store::Reader {
 public:
  explicit Download(Object object)
      : object_(std::move(object)), size_(object_.send("open", {"HEAD"}).content_length) {}

  std::uint64_t size() const override { return size_; }

  void read(std::uint64_t offset, MutableBytes into, const Progress& progress) override {
    if (offset > size_ || into.size() > size_ - offset) {
      throw Error("{} is shorter than it should be", object_.url);
    }
    // Their destructors wait, so none outlives `into`.
    std::deque<std::future<std::size_t>> in_flight;
    for (std::size_t asked = 0; asked < into.size() || !in_flight.empty();) {
      if (asked < into.size() && in_flight.size() < kRangesInFlight) {
        const MutableBytes range = into.subspan(asked, std::min(kRangeBytes, into.size() - asked));
        in_flight.push_back(std::async(std::launch::async, [this, offset, asked, range] {
          const std::uint64_t first = offset + asked;
          const auto header = fmt::format("Range: bytes={}-{}", first, first + range.size() - 1);
          object_.send("read", {.method = "GET", .headers = {header}, .into = range});
          return asked + range.size();
        }));
        asked += range.size();
        continue;
      }
      const std::size_t done = in_flight.front().get();
      in_flight.pop_front();
      if (progress) {
        progress(done);
      }
    }
  }

 private:
  Object object_;
  std::uint64_t size_;
};

class S3Store : public Store {
 public:
  S3Store(const std::string& bucket, std::string prefix)
      : client_(std::make_shared<S3Client>(bucket)),
        root_(fmt::format("{}{}/", kS3Scheme, bucket)),
        prefix_(std::move(prefix)) {}

  std::unique_ptr<Writer> create(const std::string& key, std::uint64_t) override {
    return std::make_unique<Upload>(object(key));
  }

  std::unique_ptr<Reader> open(const std::string& key) override {
    return std::make_unique<Download>(object(key));
  }

  bool create_exclusively(const std::string& key, Bytes bytes) override {
    constexpr long kPreconditionFailed = 412;
    const S3Reply reply =
        object(key).try_to({.method = "PUT", .headers = {"If-None-Match: *"}, .body = bytes});
    if (reply.status != kPreconditionFailed) {
      return object(key).require(reply, "create").ok();
    }
    // What is in the way may be our own first attempt.
    return reply.retried && get(key, kMiB) == text_of(bytes);
  }

  std::vector<std::string> list(const std::string& folder) override {
    std::set<std::string> names;
    for (const std::string& ending : endings_of(folder.empty() ? "" : folder + "/")) {
      names.insert(ending.substr(0, ending.find('/')));
    }
    names.erase("");
    return {names.begin(), names.end()};
  }

  // Some servers keep a folder after its last object has gone, until it is deleted too. Some of
  // those would take a file of the folder's name for it.
  void remove(const std::string& key) override {
    if (const std::string folder = key.substr(0, key.size() - 1);
        key.ends_with('/') && (endings_of(folder).contains("") || !list(folder).empty())) {
      return;
    }
    if (const S3Reply reply = object(key).try_to({"DELETE"}); reply.code != "NoSuchKey") {
      object(key).require(reply, "remove");
    }
  }

  void sync(const std::string&) override {}

  std::string describe(const std::string& key) const override {
    const std::string url = root_ + prefix_ + key;
    return key.empty() ? url.substr(0, url.size() - 1) : url;
  }

 private:
  Object object(const std::string& key) const { return {client_, prefix_ + key, describe(key)}; }

  // What follows `start` in the keys that begin with it, up to and including the next '/'.
  std::set<std::string> endings_of(const std::string& start) const {
    const std::string prefix = prefix_ + start;
    const Object bucket{client_, "", describe(start)};
    S3Request request{.method = "GET",
                      .query = {{"delimiter", "/"}, {"list-type", "2"}, {"prefix", prefix}}};
    std::set<std::string> endings;
    for (bool more = true; more;) {
      const auto xml = bucket.xml_of(bucket.send("list", request), "ListBucketResult");
      const pugi::xml_node page = xml.first_child();
      for (const auto& found : page.select_nodes("Contents/Key | CommonPrefixes/Prefix")) {
        std::string_view name = found.node().child_value();
        name.remove_prefix(name.starts_with(prefix) ? prefix.size() : name.size());
        endings.emplace(name);
      }
      more = page.child("IsTruncated").text().as_bool();
      const std::string token = page.child_value("NextContinuationToken");
      if (std::exchange(request.query["continuation-token"], token) == token && more) {
        throw Error("cannot list {}: the server gives no next page", bucket.url);
      }
    }
    return endings;
  }

  std::shared_ptr<S3Client> client_;
  std::string root_;
  // Empty, or ends in '/'.
  std::string prefix_;
};

}  // namespace

std::unique_ptr<Store> open_s3_store(const std::string& url) {
  std::istringstream parts(url.substr(kS3Scheme.size()));
  std::string bucket;
  std::getline(parts, bucket, '/');
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
  };
  if (bucket.empty() || !std::ranges::all_of(bucket, is_allowed)) {
    throw InputError("{} names no bucket: write s3://BUCKET/PREFIX", url);
  }
  std::string prefix;
  for (std::string part; std::getline(parts, part, '/');) {
    if (part == "." || part == "..") {
      throw InputError("{} can't have \"{}\" in its prefix", url, part);
    }
    prefix += part.empty() ? "" : part + "/";
  }
  return std::make_unique<S3Store>(bucket, std::move(prefix));
}

}  // namespace backstay::ckpt
