#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "ckpt/store.h"

namespace backstay::ckpt {

// A store that costs no system calls, and counts what is read. For one thread.
class MemoryStore : public Store {
 public:
  std::unique_ptr<Writer> create(const std::string& key, std::uint64_t) override {
    return std::make_unique<File>(*this, files[key] = "");
  }
  std::unique_ptr<Reader> open(const std::string& key) override {
    if (!files.contains(key)) {
      throw Error("there is no {}", key);
    }
    return std::make_unique<File>(*this, files[key]);
  }
  bool create_exclusively(const std::string& key, Bytes bytes) override {
    return files.emplace(key, text_of(bytes)).second;
  }
  std::vector<std::string> list(const std::string& folder) override {
    const std::string prefix = folder.empty() ? "" : folder + "/";
    std::set<std::string> names;
    for (const auto& [key, bytes] : files) {
      if (key.starts_with(prefix)) {
        names.insert(key.substr(prefix.size(), key.find('/', prefix.size()) - prefix.size()));
      }
    }
    return {names.begin(), names.end()};
  }
  void remove(const std::string& key) override { files.erase(key); }
  void sync(const std::string&) override {}
  std::string describe(const std::string& key) const override { return key; }

  std::map<std::string, std::string> files;
  std::uint64_t bytes_read = 0;

 private:
  struct File : Writer, Reader {
    File(MemoryStore& owner, std::string& contents) : store(owner), bytes(contents) {}

    void append(Bytes more, const Progress& progress) override {
      bytes += text_of(more);
      if (progress) {
        progress(more.size());
      }
    }
    void finish() override {}
    std::uint64_t size() const override { return bytes.size(); }
    void read(std::uint64_t offset, MutableBytes into, const Progress& progress) override {
      if (offset > bytes.size() || into.size() > bytes.size() - offset) {
        throw Error("a file is shorter than it should be");
      }
      std::ranges::copy(bytes_of(bytes).subspan(offset, into.size()), into.begin());
      store.bytes_read += into.size();
      if (progress) {
        progress(into.size());
      }
    }

    MemoryStore& store;
    std::string& bytes;
  };
};

}  // namespace backstay::ckpt
