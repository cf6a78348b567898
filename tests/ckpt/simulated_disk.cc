#include "tests/ckpt/simulated_disk.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <utility>

extern "C" {
int __real_open(const char* path, int flags, unsigned mode);
int __real_close(int file);
int __real_fcntl(int file, int command, long argument);
int __real_fallocate(int file, int mode, off_t offset, off_t size);
int __real_fsync(int file);
int __real_mkdir(const char* path, unsigned mode);
int __real_rmdir(const char* path);
int __real_unlink(const char* path);
ssize_t __real_pwrite(int file, const void* data, size_t size, off_t offset);
int __real_io_uring_queue_init(unsigned entries, void* ring, unsigned flags);
}

namespace backstay::ckpt {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kSectorBytes = 512;

SimulatedDisk* active = nullptr;

int fail(int cause) {
  errno = cause;
  return -1;
}

}  // namespace

struct SimulatedDisk::Inode : std::enable_shared_from_this<Inode> {
  using Names = std::map<std::string, std::shared_ptr<Inode>>;

  // A null inode removes the name.
  void link(const std::string& name, const std::shared_ptr<Inode>& inode) {
    names[name] = inode;
    unsynced_names.emplace_back(name, inode);
  }

  void settle(const std::function<bool()>& survives) {
    for (const auto& [offset, sector] : std::exchange(unsynced_sectors, {})) {
      if (survives()) {
        bytes.resize(std::max(bytes.size(), offset + sector.size()));
        bytes.replace(offset, sector.size(), sector);
      }
    }
    for (const auto& [name, inode] : std::exchange(unsynced_names, {})) {
      if (survives()) {
        synced_names[name] = inode;
      }
    }
  }

  void leave_at(const fs::path& path, const std::function<bool()>& survives) const {
    Inode left = *this;
    left.settle(survives);
    if (!is_folder) {
      std::ofstream(path, std::ios::binary) << left.bytes;
      return;
    }
    fs::create_directory(path);
    for (const auto& [name, inode] : left.synced_names) {
      if (inode) {
        inode->leave_at(path / name, survives);
      }
    }
  }

  bool is_folder = false;
  Names names;
  Names synced_names;
  std::vector<std::pair<std::string, std::shared_ptr<Inode>>> unsynced_names;
  std::string bytes;
  std::vector<std::pair<std::size_t, std::string>> unsynced_sectors;
  // Where a bucket takes the next write, or -1 once the file is complete.
  off_t end = 0;
};

SimulatedDisk::SimulatedDisk(fs::path root, Kind kind)
    : root_(std::move(root)), kind_(kind), top_(std::make_shared<Inode>()) {
  top_->is_folder = true;
  active = this;
}

SimulatedDisk::~SimulatedDisk() {
  active = nullptr;
}

void SimulatedDisk::cut_power(const fs::path& into, Loss loss, std::mt19937& random) const {
  top_->leave_at(into, [&] { return loss == Loss::some ? random() % 2 == 0 : loss == Loss::none; });
}

SimulatedDisk::Inode* SimulatedDisk::find(const fs::path& path) const {
  Inode* inode = top_.get();
  for (const fs::path& name : path.lexically_relative(root_)) {
    if (inode != nullptr && name != "." && !name.empty()) {
      inode = inode->names[name].get();
    }
  }
  return inode;
}

struct DiskCalls {
  using Inode = SimulatedDisk::Inode;

  static bool is_bucket() { return active->kind_ == SimulatedDisk::Kind::bucket; }
  static bool is_refused(std::string_view call) {
    const int cause = active->before_call ? active->before_call(call) : 0;
    return cause != 0 && fail(cause) < 0;
  }
  static Inode* opened(int file) {
    return active != nullptr && active->open_.contains(file) ? active->open_[file].get() : nullptr;
  }

  // Makes or removes a name, by `call`.
  static int change(std::string_view name, fs::path path, const std::shared_ptr<Inode>& inode,
                    const std::function<int()>& call) {
    path = path.has_filename() ? path : path.parent_path();
    Inode* folder = active != nullptr ? active->find(path.parent_path()) : nullptr;
    const int result = folder != nullptr && is_refused(name) ? -1 : call();
    if (folder != nullptr && result >= 0) {
      folder->link(path.filename(), inode);
    }
    return result;
  }

  static int open(const char* path, int flags, unsigned mode) {
    const auto call = [=] { return __real_open(path, flags, mode); };
    Inode* existing = active != nullptr ? active->find(path) : nullptr;
    if (existing != nullptr && is_bucket() && (flags & O_ACCMODE) != O_RDONLY) {
      return fail((flags & O_EXCL) != 0 ? EEXIST : EPERM);
    }
    const bool creates = existing == nullptr && (flags & O_CREAT) != 0;
    const int file = creates ? change("create", path, std::make_shared<Inode>(), call) : call();
    if (Inode* inode = active != nullptr && file >= 0 ? active->find(path) : nullptr) {
      active->open_[file] = inode->shared_from_this();
    }
    return file;
  }

  static int mkdir(const char* path, unsigned mode) {
    const auto folder = std::make_shared<Inode>();
    folder->is_folder = true;
    return change("mkdir", path, folder, [=] { return __real_mkdir(path, mode); });
  }

  static ssize_t pwrite(int file, const char* data, std::size_t size, off_t offset) {
    Inode* inode = opened(file);
    if (inode == nullptr) {
      return __real_pwrite(file, data, size, offset);
    }
    if (is_bucket() && offset != inode->end) {
      return fail(EINVAL);
    }
    // A short write, which the caller must go on from.
    size = size > kSectorBytes * 16 ? size / 2 : size;
    const ssize_t written = is_refused("write") ? -1 : __real_pwrite(file, data, size, offset);
    for (ssize_t done = 0; done < written; done += kSectorBytes) {
      const std::size_t length = std::min<std::size_t>(kSectorBytes, written - done);
      inode->unsynced_sectors.emplace_back(offset + done, std::string(data + done, length));
      inode->end += length;
    }
    return written;
  }

  static int fsync(int file) {
    Inode* inode = opened(file);
    if (inode == nullptr) {
      // What a power cut has left is checked while the disk lives, and needn't be durable.
      return active != nullptr ? 0 : __real_fsync(file);
    }
    if (is_bucket() && inode->is_folder) {
      return fail(ENOSYS);
    }
    inode->end = -1;
    if (is_refused("sync")) {
      // As Linux does, so that a second fsync would succeed with the data lost.
      inode->unsynced_sectors.clear();
      return -1;
    }
    inode->settle([] { return true; });
    return 0;
  }

  static int close(int file) {
    const bool ours = opened(file) != nullptr && active->open_.erase(file) > 0;
    const int result = __real_close(file);
    return ours && is_refused("close") ? -1 : result;
  }
};

extern "C" {

int __wrap_open(const char* path, int flags, unsigned mode) {
  return DiskCalls::open(path, flags, mode);
}
int __wrap_close(int file) {
  return DiskCalls::close(file);
}
int __wrap_fsync(int file) {
  return DiskCalls::fsync(file);
}
// A sanitizer's runtime makes the folder of its reports before instrumented code can run.
__attribute__((no_sanitize("address", "thread", "undefined"))) int __wrap_mkdir(const char* path,
                                                                                unsigned mode) {
  return active != nullptr ? DiskCalls::mkdir(path, mode) : __real_mkdir(path, mode);
}
int __wrap_rmdir(const char* path) {
  return DiskCalls::change("rmdir", path, nullptr, [=] { return __real_rmdir(path); });
}
int __wrap_unlink(const char* path) {
  return DiskCalls::change("unlink", path, nullptr, [=] { return __real_unlink(path); });
}
ssize_t __wrap_pwrite(int file, const char* data, size_t size, off_t offset) {
  return DiskCalls::pwrite(file, data, size, offset);
}
int __wrap_fcntl(int file, int command, long argument) {
  const bool direct = command == F_SETFL && (argument & O_DIRECT) != 0;
  return active != nullptr && direct ? fail(EINVAL) : __real_fcntl(file, command, argument);
}
int __wrap_fallocate(int file, int mode, off_t offset, off_t size) {
  return active != nullptr ? fail(EOPNOTSUPP) : __real_fallocate(file, mode, offset, size);
}
int __wrap_io_uring_queue_init(unsigned entries, void* ring, unsigned flags) {
  return active != nullptr ? -EPERM : __real_io_uring_queue_init(entries, ring, flags);
}
int __wrap_rename(const char*, const char*) {
  return fail(ENOSYS);
}

}  // extern "C"

}  // namespace backstay::ckpt
