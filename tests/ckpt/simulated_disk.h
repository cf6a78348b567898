#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

namespace backstay::ckpt {

// Stands between the real PosixStore and the kernel, through the linker's --wrap. Calls go on to a
// real folder, while this keeps track of what a disk would have been bound to keep. It refuses
// io_uring and O_DIRECT, as containers and some file systems do. One at a time, on one thread.
class SimulatedDisk {
 public:
  enum class Kind {
    disk,
    // As mountpoint-s3: a file is written once, from its start, and is complete when it is synced.
    bucket,
  };
  // What becomes of the writes and names that were not synced.
  enum class Loss { none, all, some };

  // `root` must be an empty folder.
  explicit SimulatedDisk(std::filesystem::path root, Kind kind = Kind::disk);
  SimulatedDisk(const SimulatedDisk&) = delete;
  ~SimulatedDisk();

  // Runs before each call that changes the disk, and returns the errno to fail it with, or 0.
  std::function<int(std::string_view call)> before_call;

  // Fills an empty folder with what might be found after a power cut at this moment. With
  // Loss::some, each unsynced sector and each unsynced name is kept or dropped by itself.
  void cut_power(const std::filesystem::path& into, Loss loss, std::mt19937& random) const;

 private:
  friend struct DiskCalls;
  struct Inode;

  Inode* find(const std::filesystem::path& path) const;

  std::filesystem::path root_;
  Kind kind_;
  std::shared_ptr<Inode> top_;
  std::map<int, std::shared_ptr<Inode>> open_;
};

}  // namespace backstay::ckpt
