#include "base/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

#include "base/error.h"
#include "base/units.h"

namespace backstay {

namespace {

// A free range that starts on a huge page's boundary, which huge pages need. Null if there is none.
void* reserve_aligned(std::size_t size) {
  constexpr std::size_t kHugePage = 2 * kMiB;
  const std::size_t padded = round_up(size, kHugePage) + kHugePage;
  void* range = mmap(nullptr, padded, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (range == MAP_FAILED) {
    return nullptr;
  }
  const auto address = reinterpret_cast<std::uintptr_t>(range);
  const std::size_t before = round_up(address, kHugePage) - address;
  const std::size_t end = before + round_up(size, getpagesize());
  munmap(range, before);
  munmap(static_cast<std::byte*>(range) + end, padded - end);
  return static_cast<std::byte*>(range) + before;
}

}  // namespace

Mapping::Mapping(std::size_t size, int protection, int flags, int file, std::string_view name) {
  if (size == 0) {
    return;
  }
  void* const place = reserve_aligned(size);
  void* address =
      mmap(place, size, protection, flags | (place != nullptr ? MAP_FIXED : 0), file, 0);
  if (address == MAP_FAILED) {
    const int cause = errno;
    if (place != nullptr) {
      munmap(place, size);
    }
    errno = cause;
    throw_errno("map", name);
  }
  bytes_ = {static_cast<std::byte*>(address), size};
}

Mapping::~Mapping() {
  if (!bytes_.empty()) {
    munmap(bytes_.data(), bytes_.size());
  }
}

Mapping Mapping::anonymous(std::size_t size) {
  Mapping mapping(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
                  format_bytes(size) + " of memory");
  madvise(mapping.bytes_.data(), size, MADV_HUGEPAGE);
  return mapping;
}

Mapping Mapping::shared(const Fd& file, std::string_view name) {
  return {file_size(file, name), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), name};
}

Mapping Mapping::read_only(const Fd& file, std::string_view name) {
  return {file_size(file, name), PROT_READ, MAP_SHARED, file.get(), name};
}

Fd create_shared_memory(const char* name, std::size_t size) {
  Fd memory(checked(memfd_create(name, MFD_CLOEXEC), "create", name));
  checked(ftruncate(memory.get(), static_cast<off_t>(size)), "size", name);
  return memory;
}

void fault_in(MutableBytes bytes) {
  // Only advice: where it fails, the pages are faulted in on first use.
  madvise(bytes.data(), bytes.size(), MADV_POPULATE_WRITE);
}

}  // namespace backstay
