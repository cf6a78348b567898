#include "base/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/units.h"

namespace backstay {

Mapping::Mapping(std::size_t size, int protection, int flags, int file, std::string_view name) {
  if (size == 0) {
    return;
  }
  void* address = mmap(nullptr, size, protection, flags, file, 0);
  if (address == MAP_FAILED) {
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
