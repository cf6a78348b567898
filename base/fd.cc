#include "base/fd.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/error.h"

namespace backstay {
namespace {

std::size_t read_some(const Fd& file, MutableBytes bytes, std::string_view name) {
  return checked(TEMP_FAILURE_RETRY(read(file.get(), bytes.data(), bytes.size())), "read", name);
}

}  // namespace

Fd::~Fd() {
  if (number_ >= 0) {
    close(number_);
  }
}

Fd open_file(const std::filesystem::path& path, int flags, unsigned mode) {
  return Fd(checked(open(path.c_str(), flags | O_CLOEXEC, mode), "open", path.native()));
}

std::size_t file_size(const Fd& file, std::string_view name) {
  struct stat status {};
  checked(fstat(file.get(), &status), "examine", name);
  return status.st_size;
}

void write_all(const Fd& file, Bytes bytes, std::string_view name) {
  while (!bytes.empty()) {
    const auto count = TEMP_FAILURE_RETRY(write(file.get(), bytes.data(), bytes.size()));
    bytes = bytes.subspan(checked(count, "write to", name));
  }
}

void read_all(const Fd& file, MutableBytes bytes, std::string_view name) {
  while (!bytes.empty()) {
    const std::size_t count = read_some(file, bytes, name);
    if (count == 0) {
      throw Error("{} ended early", name);
    }
    bytes = bytes.subspan(count);
  }
}

std::string read_file(const std::filesystem::path& path) {
  const Fd file = open_file(path, O_RDONLY);
  std::string text;
  std::array<std::byte, 64 * kKiB> buffer;
  while (const std::size_t count = read_some(file, buffer, path.native())) {
    text += text_of(Bytes(buffer).first(count));
  }
  return text;
}

}  // namespace backstay
