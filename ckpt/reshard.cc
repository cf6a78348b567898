#include "ckpt/reshard.h"

#include <algorithm>

#include "base/checksum.h"
#include "ckpt/piece_file.h"
#include "ckpt/tensor_reader.h"

namespace backstay::ckpt {

void reshard_piece(SlotSet& slots, Store& store, CheckpointId id, const std::stop_token& stop) {
  const auto open = [&](Rank rank, std::size_t copy) {
    return copy == 0 ? open_piece(store, id, rank) : nullptr;
  };
  TensorReader reader(read_manifest(store, id).pieces, open, stop);
  const Layout& layout = slots.layout();
  const int index = slots.evict_for(id);
  const auto slot = slots.slot(index);
  for (const Slice& slice : layout.slices) {
    reader.read(slice, slot->state().subspan(slice.offset, slice.bytes()));
  }
  for (std::size_t chunk = 0; chunk < layout.chunks(); ++chunk) {
    const Bytes rest = slot->state().subspan(chunk * layout.chunk_bytes);
    slot->checksums()[chunk] = checksum(rest.first(std::min(layout.chunk_bytes, rest.size())));
  }
  slots.table().publish(index, id);
}

}  // namespace backstay::ckpt
