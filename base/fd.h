#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "base/bytes.h"

namespace backstay {

// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int number) : number_(number) {}
  Fd(Fd&& other) noexcept : number_(other.release()) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Fd();

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// open(2) with O_CLOEXEC. These all throw an Error that has `path` or `name` in it.
Fd open_file(const std::filesystem::path& path, int flags, unsigned mode = 0666);
std::size_t file_size(const Fd& file, std::string_view name);
void write_all(const Fd& file, Bytes bytes, std::string_view name);
// Fills all of `bytes`. An early end of the stream is an error.
void read_all(const Fd& file, MutableBytes bytes, std::string_view name);
std::string read_file(const std::filesystem::path& path);

}  // namespace backstay
