#include "ckpt/slot.h"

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

}  // namespace backstay::ckpt
