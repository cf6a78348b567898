#pragma once

#include <filesystem>

#include "ckpt/store.h"

namespace backstay::ckpt {

// A store in a folder, which is made when it is first written to.
class PosixStore : public Store {
 public:
  enum class Access {
    // For a node's own disk: io_uring, and O_DIRECT for aligned transfers, each where allowed.
    direct,
    // For shared file systems and FUSE buckets: one plain write after another.
    sequential,
  };

  PosixStore(std::filesystem::path root, Access access);

  std::unique_ptr<Writer> create(const std::string& key, std::uint64_t least_bytes) override;
  std::unique_ptr<Reader> open(const std::string& key) override;
  bool create_exclusively(const std::string& key, Bytes bytes) override;
  std::vector<std::string> list(const std::string& folder) override;
  void remove(const std::string& key) override;
  void sync(const std::string& folder) override;
  bool try_rename(const std::string& from, const std::string& to) override;
  bool is_link(const std::string& folder) override;
  std::string describe(const std::string& key) const override;

 private:
  std::filesystem::path root_;
  Access access_;
};

// Makes a folder and its parents, with names that survive a power cut.
void create_folders(const std::filesystem::path& folder);

}  // namespace backstay::ckpt
