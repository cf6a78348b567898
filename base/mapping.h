#pragma once

#include <string_view>
#include <utility>

#include "base/bytes.h"
#include "base/fd.h"

namespace backstay {

// Owns a page-aligned memory mapping. A mapping of 0 bytes is empty, not an error.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  // Private zeroed memory, on huge pages where the kernel has them.
  static Mapping anonymous(std::size_t size);
  // All of a file. Writes are shared with every process that maps it.
  static Mapping shared(const Fd& file, std::string_view name);
  static Mapping read_only(const Fd& file, std::string_view name);

  MutableBytes bytes() const { return bytes_; }

 private:
  Mapping(std::size_t size, int protection, int flags, int file, std::string_view name);

  MutableBytes bytes_;
};

// Zeroed memory with a descriptor, which lives until its last holder lets go.
Fd create_shared_memory(const char* name, std::size_t size);

// Takes now the page faults that writing to these page-aligned bytes would take later.
void fault_in(MutableBytes bytes);

}  // namespace backstay
