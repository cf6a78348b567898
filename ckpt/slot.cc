#include "ckpt/slot.h"

#include <sys/mman.h>

#include <unistd.h>
#include <algorithm>
#include <utility>

#include "base/error.h"

namespace backstay::ckpt {
namespace {

// One spare checksum gives even an empty piece some memory to map.
std::size_t slot_bytes(const Layout& layout) {
  return layout.bytes + (layout.chunks() + 1) * sizeof(std::uint32_t);
}

}  // namespace

Slot::Slot(const Layout& layout)
    : Slot(layout, create_shared_memory("backstay-slot", slot_bytes(layout))) {}

Slot Slot::reusing(const Layout& layout, Fd memory) {
  if (!memory) {
    return Slot(layout);
  }
  checked(ftruncate(memory.get(), static_cast<off_t>(slot_bytes(layout))), "resize",
          "a snapshot slot");
  return {layout, std::move(memory)};
}

Slot::Slot(const Layout& layout, Fd memory)
    : memory_(std::move(memory)),
      mapping_(Mapping::shared(memory_, "a snapshot slot")),
      state_bytes_(layout.bytes),
      chunks_(layout.chunks()) {
  if (mapping_.bytes().size() != slot_bytes(layout)) {
    throw Error("a snapshot slot was made for another layout");
  }
}

std::span<std::uint32_t> Slot::checksums() const {
  return {reinterpret_cast<std::uint32_t*>(mapping_.bytes().data() + state_bytes_), chunks_};
}

void fault_in_slots(const std::stop_token& stop, const std::vector<MutableBytes>& states) {
  constexpr std::size_t kHugePage = 2 * kMiB;
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which glibc 2.36 doesn't name.
  // One part at a time, so that the address space's lock is never held for long.
  for (const MutableBytes state : states) {
    for (std::size_t done = 0; done < state.size() && !stop.stop_requested(); done += kHugePage) {
      const MutableBytes part = state.subspan(done, std::min(kHugePage, state.size() - done));
      // Linux 6.1 and later make a huge page of a part that has any page, even where shared memory
      // gets none by default. A new rank then maps it, and a dead one unmaps it, 40 times faster.
      madvise(part.data(), 1, MADV_POPULATE_READ);
      madvise(part.data(), part.size(), kCollapse);
      // Shared memory is mapped writable by a read too, and then many pages at a time.
      madvise(part.data(), part.size(), MADV_POPULATE_READ);
    }
  }
}

}  // namespace backstay::ckpt
