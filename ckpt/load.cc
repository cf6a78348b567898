#include "ckpt/load.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace backstay::ckpt {
namespace {

// Reads the `missing` chunks in as few runs as possible, and returns those that are still missing.
Chunks fetch(PieceSource& source, const Slot& slot, const Chunks& missing,
             const std::stop_token& stop) {
  const Layout& layout = *source.info().layout;
  Chunks bad;
  for (auto first = missing.begin(); first != missing.end();) {
    const auto gap = std::adjacent_find(first, missing.end(),
                                        [](std::size_t a, std::size_t b) { return b != a + 1; });
    const auto end = gap == missing.end() ? gap : gap + 1;
    const std::size_t offset = *first * layout.chunk_bytes;
    const std::size_t size = std::min((end - first) * layout.chunk_bytes, layout.bytes - offset);
    const Chunks failed = source.read(*first, slot.state().subspan(offset, size), stop);
    bad.insert(bad.end(), failed.begin(), failed.end());
    for (; first != end; ++first) {
      slot.checksums()[*first] = source.info().checksums[*first];
    }
  }
  return bad;
}

}  // namespace

LoadResult load_piece(SlotSet& slots, CheckpointId id, const std::vector<Candidate>& candidates,
                      const std::stop_token& stop) {
  LoadResult result;
  std::optional<int> index = slots.table().find(id);
  Chunks missing(slots.layout().chunks());
  std::iota(missing.begin(), missing.end(), 0);
  for (const Candidate& candidate : candidates) {
    try {
      const auto source = candidate.open();
      if (*source->info().layout != slots.layout()) {
        result.other_layout = true;
        continue;
      }
      if (!index) {
        index = slots.evict_for(id);
        fault_in_slots(stop, {slots.slot(*index)->state()});
      }
      const Chunks bad = fetch(*source, *slots.slot(*index), missing, stop);
      if (bad.size() < missing.size() || bad.empty()) {
        result.tiers.insert(candidate.tier);
      }
      missing = bad;
      if (missing.empty()) {
        slots.table().publish(*index, id);
        result.whole = true;
        return result;
      }
      result.problems.push_back(describe_damage(source->name(), bad));
    } catch (const Error& error) {
      throw_if_stopped(stop);
      result.problems.emplace_back(error.what());
    }
  }
  if (index) {
    slots.table().clear(*index);
    // A rank that is given this slot counts on its padding being zero.
    std::ranges::fill(slots.slot(*index)->state(), std::byte{0});
  }
  return result;
}

}  // namespace backstay::ckpt
