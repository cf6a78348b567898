#pragma once

#include <cstdint>
#include <span>
#include <stop_token>
#include <vector>

#include "base/fd.h"
#include "base/mapping.h"
#include "ckpt/layout.h"

namespace backstay::ckpt {

// Shared memory for one piece: its bytes, then one checksum for each chunk.
class Slot {
 public:
  // A new slot, all zeros.
  explicit Slot(const Layout& layout);
  // A new slot in zeroed shared memory of any size, or in none.
  static Slot reusing(const Layout& layout, Fd memory);
  // A slot that another process made for the same layout.
  Slot(const Layout& layout, Fd memory);

  const Fd& memory() const { return memory_; }
  MutableBytes state() const { return mapping_.bytes().first(state_bytes_); }
  std::span<std::uint32_t> checksums() const;

 private:
  Fd memory_;
  Mapping mapping_;
  std::size_t state_bytes_;
  std::size_t chunks_;
};

// Takes the page faults of slots' states ahead of their use, without changing their bytes.
void fault_in_slots(const std::stop_token& stop, const std::vector<MutableBytes>& states);

}  // namespace backstay::ckpt
