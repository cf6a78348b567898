#include "ckpt/slot.h"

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
  // In small parts, so that the address space's lock is never held for long.
  for (const MutableBytes state : states) {
    for (std::size_t done = 0; done < state.size() && !stop.stop_requested(); done += kMiB) {
      fault_in(state.subspan(done, std::min(kMiB, state.size() - done)));
    }
  }
}

}  // namespace backstay::ckpt
