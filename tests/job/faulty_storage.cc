// Preloaded into a job, this makes the folder $FAULTY_FOLDER misbehave for as long as the file
// $FAULTY_SWITCH is a link to "full", "failing" or "silent".

#include <dlfcn.h>
#include <linux/fcntl.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <string>

namespace {

// A sanitizer's runtime makes the folder of its reports before this is set, and before `new` works.
const bool kLoaded = std::getenv("FAULTY_FOLDER") != nullptr;

std::string target_of(const std::string& link) {
  char target[PATH_MAX];
  const ssize_t size = readlink(link.c_str(), target, sizeof target);
  return {target, static_cast<std::size_t>(size < 0 ? 0 : size)};
}

std::string path_of(int file) {
  return target_of("/proc/self/fd/" + std::to_string(file));
}

bool is_refused(const std::string& path, bool needs_room) {
  const std::string absolute =
      path.starts_with('/') ? path : target_of("/proc/self/cwd") + "/" + path;
  if (!absolute.starts_with(std::getenv("FAULTY_FOLDER"))) {
    return false;
  }
  std::string fault;
  while ((fault = target_of(std::getenv("FAULTY_SWITCH"))) == "silent") {
    usleep(10'000);
  }
  errno = fault == "full" ? ENOSPC : EIO;
  return fault == "failing" || (fault == "full" && needs_room);
}

template <class Result, class... Arguments>
Result pass_on(const char* name, bool refused, Arguments... arguments) {
  using Call = Result (*)(Arguments...);
  return refused ? -1 : reinterpret_cast<Call>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

extern "C" {

int open(const char* path, int flags, unsigned mode) {
  return pass_on<int>("open", is_refused(path, false), path, flags, mode);
}
int openat(int folder, const char* path, int flags, unsigned mode) {
  return pass_on<int>("openat", is_refused(path, false), folder, path, flags, mode);
}
int mkdir(const char* path, unsigned mode) {
  return kLoaded ? pass_on<int>("mkdir", is_refused(path, false), path, mode)
                 : static_cast<int>(syscall(SYS_mkdirat, AT_FDCWD, path, mode));
}
int unlink(const char* path) noexcept {
  return pass_on<int>("unlink", is_refused(path, false), path);
}
int fsync(int file) {
  return pass_on<int>("fsync", is_refused(path_of(file), false), file);
}
int fallocate(int file, int mode, off_t offset, off_t size) {
  return pass_on<int>("fallocate", is_refused(path_of(file), true), file, mode, offset, size);
}
ssize_t pwrite(int file, const void* data, size_t size, off_t offset) {
  return pass_on<ssize_t>("pwrite", is_refused(path_of(file), true), file, data, size, offset);
}

}  // extern "C"
