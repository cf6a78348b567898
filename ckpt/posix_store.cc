#include "ckpt/posix_store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <utility>

#include "base/error.h"
#include "ckpt/disk_queue.h"

namespace backstay::ckpt {
namespace {

namespace fs = std::filesystem;

void sync_folder(const fs::path& folder) {
  const Fd handle = open_file(folder, O_RDONLY | O_DIRECTORY);
  // Buckets have no folders to sync, and say so.
  if (fsync(handle.get()) < 0 && errno != EINVAL && errno != ENOTSUP && errno != ENOSYS) {
    throw_errno("sync", folder.native());
  }
}

class File : public Store::Writer, public Store::Reader {
 public:
  File(const fs::path& root, const std::string& key, Fd file, PosixStore::Access access)
      : path_(root / key),
        depth_(std::ranges::count(key, '/') + 1),
        file_(std::move(file)),
        size_(file_size(file_, path_.native())),
        may_be_direct_(access == PosixStore::Access::direct),
        queue_(may_be_direct_) {}

  void append(Bytes bytes, const Progress& progress) override {
    const MutableBytes unchanged(const_cast<std::byte*>(bytes.data()), bytes.size());
    transfer(DiskQueue::Direction::write, size_, unchanged, progress);
    size_ += bytes.size();
  }

  void finish() override {
    checked(fsync(file_.get()), "sync", path_.native());
    // Some file systems only upload, or only report a full disk, at close.
    checked(close(file_.release()), "close", path_.native());
    // A folder may have been made by a writer that has yet to sync its name, or that failed to.
    fs::path folder = path_;
    for (std::ptrdiff_t level = 0; level < depth_; ++level) {
      folder = folder.parent_path();
      sync_folder(folder);
    }
  }

  std::uint64_t size() const override { return size_; }

  void read(std::uint64_t offset, MutableBytes into, const Progress& progress) override {
    transfer(DiskQueue::Direction::read, offset, into, progress);
  }

 private:
  void transfer(DiskQueue::Direction direction, std::uint64_t offset, MutableBytes bytes,
                const Progress& progress) {
    const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
    const bool aligned = (address | offset | bytes.size()) % kBlockBytes == 0;
    if (may_be_direct_) {
      may_be_direct_ = fcntl(file_.get(), F_SETFL, aligned ? O_DIRECT : 0) == 0;
    }
    queue_.transfer(direction, file_, offset, bytes, progress, path_.native());
  }

  fs::path path_;
  std::ptrdiff_t depth_;
  Fd file_;
  std::uint64_t size_;
  bool may_be_direct_;
  DiskQueue queue_;
};

}  // namespace

void create_folders(const fs::path& folder) {
  std::error_code ignored;
  if (fs::is_directory(folder, ignored)) {
    return;
  }
  const fs::path parent = fs::absolute(folder).parent_path();
  if (!fs::exists(parent, ignored) && parent != parent.root_path()) {
    create_folders(parent);
  }
  if (mkdir(folder.c_str(), 0777) < 0) {
    const int cause = errno;
    if (!fs::is_directory(folder, ignored)) {
      errno = cause;
      throw_errno("create the folder", folder.native());
    }
  }
  sync_folder(parent);
}

PosixStore::PosixStore(fs::path root, Access access) : root_(std::move(root)), access_(access) {}

std::unique_ptr<Store::Writer> PosixStore::create(const std::string& key,
                                                  std::uint64_t least_bytes) {
  const fs::path path = root_ / key;
  create_folders(path.parent_path());
  // A new inode, so that a stale writer of the old one can't touch this file.
  remove(key);
  Fd file = open_file(path, O_WRONLY | O_CREAT | O_EXCL);
  const int number = file.get();
  auto writer = std::make_unique<File>(root_, key, std::move(file), access_);
  // Writes that extend a file are served one at a time.
  if (access_ == Access::direct && least_bytes > 0 &&
      fallocate(number, 0, 0, static_cast<off_t>(least_bytes)) < 0 && errno != EOPNOTSUPP) {
    throw_errno("make room for", path.native());
  }
  return writer;
}

std::unique_ptr<Store::Reader> PosixStore::open(const std::string& key) {
  // Opening a pipe would wait for a writer.
  Fd file = open_file(root_ / key, O_RDONLY | O_NONBLOCK);
  fcntl(file.get(), F_SETFL, 0);
  return std::make_unique<File>(root_, key, std::move(file), access_);
}

bool PosixStore::create_exclusively(const std::string& key, Bytes bytes) {
  const fs::path path = root_ / key;
  create_folders(path.parent_path());
  const int number = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (number < 0 && errno == EEXIST) {
    return false;
  }
  File file(root_, key, Fd(checked(number, "create", path.native())), Access::sequential);
  try {
    file.append(bytes, {});
  } catch (const Error&) {
    // Or a disk that was full once would leave an empty file in everyone's way.
    unlink(path.c_str());
    throw;
  }
  file.finish();
  return true;
}

std::vector<std::string> PosixStore::list(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(root_ / folder, error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error && error != std::errc::no_such_file_or_directory &&
      (error != std::errc::not_a_directory || folder.empty())) {
    throw Error("cannot list {}: {}", describe(folder), error.message());
  }
  std::ranges::sort(names);
  return names;
}

void PosixStore::remove(const std::string& key) {
  const auto call = key.ends_with('/') ? &rmdir : &unlink;
  if (call((root_ / key).c_str()) < 0 && errno != ENOENT && errno != ENOTEMPTY &&
      errno != ENOTDIR) {
    throw_errno("remove", describe(key));
  }
}

void PosixStore::sync(const std::string& folder) {
  sync_folder(root_ / folder);
}

bool PosixStore::try_rename(const std::string& from, const std::string& to) {
  if (std::rename((root_ / from).c_str(), (root_ / to).c_str()) < 0) {
    return false;
  }
  sync_folder((root_ / to).parent_path());
  return true;
}

bool PosixStore::is_link(const std::string& folder) {
  std::error_code ignored;
  return fs::is_symlink(root_ / folder, ignored);
}

std::string PosixStore::describe(const std::string& key) const {
  return key.empty() ? root_ : root_ / key;
}

}  // namespace backstay::ckpt
