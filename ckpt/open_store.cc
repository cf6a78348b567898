#include "ckpt/open_store.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include "base/error.h"
#include "ckpt/posix_store.h"
#include "ckpt/s3_store.h"
#include "ckpt/timed_store.h"

namespace backstay::ckpt {

bool is_url(const std::string& location) {
  return location.find("://") != std::string::npos;
}

std::unique_ptr<Store> open_store(const std::string& location) {
  if (location.starts_with(kS3Scheme)) {
    return open_s3_store(location);
  }
  if (is_url(location)) {
    throw InputError("{} is not an s3:// URL: mount it, and give the folder", location);
  }
  return std::make_unique<PosixStore>(location, PosixStore::Access::sequential);
}

std::unique_ptr<Store> open_store_directly(const std::string& location) {
  struct statfs system {};
  auto folder = std::filesystem::absolute(location);
  while (statfs(folder.c_str(), &system) != 0 && folder.has_relative_path()) {
    folder = folder.parent_path();
  }
  const bool is_disk = system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC;
  return is_disk && !is_url(location)
             ? std::make_unique<PosixStore>(location, PosixStore::Access::direct)
             : open_store(location);
}

std::unique_ptr<Store> open_store(const std::string& location, Seconds timeout) {
  return with_timeout(open_store(location), timeout);
}

}  // namespace backstay::ckpt
