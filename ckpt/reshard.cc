#include "ckpt/reshard.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "base/checksum.h"
#include "base/error.h"
#include "ckpt/copies.h"
#include "ckpt/tensor_reader.h"

namespace backstay::ckpt {
namespace {

using Names = std::set<std::string_view>;

// "a, b and 7 more" for the names that only `these` has.
std::string list_extra(const Names& these, const Names& others) {
  constexpr std::size_t kMostNamed = 12;
  std::vector<std::string_view> extra;
  std::ranges::set_difference(these, others, std::back_inserter(extra));
  const std::size_t named = std::min(extra.size(), kMostNamed);
  return fmt::format("{}{}", fmt::join(std::span(extra).first(named), ", "),
                     named < extra.size() ? fmt::format(" and {} more", extra.size() - named) : "");
}

// Only a rank that knows the whole model can tell that the checkpoint has too much.
void check_same_model(const Atlas& atlas, const SlotSet& slots) {
  const Layout& layout = slots.layout();
  const bool knows_all = !layout.model.empty() || slots.ranks() == 1;
  Names stored;
  for (const StoredTensor& each : atlas.tensors()) {
    stored.insert(each.tensor.name);
  }
  Names wanted(layout.model.begin(), layout.model.end());
  for (const Slice& slice : layout.slices) {
    wanted.insert(slice.tensor.name);
  }
  for (const std::string& start : layout.optional) {
    const auto is_optional = [&](std::string_view name) { return name.starts_with(start); };
    if (std::ranges::none_of(stored, is_optional) || std::ranges::none_of(wanted, is_optional)) {
      std::erase_if(stored, is_optional);
      std::erase_if(wanted, is_optional);
    }
  }
  std::vector<std::string> differences;
  if (const std::string missing = list_extra(wanted, stored); !missing.empty()) {
    differences.push_back("it has no tensor " + missing);
  }
  if (const std::string unused = list_extra(stored, wanted); knows_all && !unused.empty()) {
    differences.push_back("this model has no tensor " + unused);
  }
  if (!differences.empty()) {
    throw InputError("the checkpoint is of another model: {}", fmt::join(differences, "; "));
  }
}

// The layout's slices, with a program's plain values cut to the length that is stored.
std::vector<Slice> fitted(std::vector<Slice> slices, const Atlas& atlas) {
  for (Slice& slice : slices) {
    const StoredTensor* stored =
        slice.tensor.name == kValuesName ? atlas.find(slice.tensor) : nullptr;
    if (stored != nullptr && stored->tensor.dtype == slice.tensor.dtype) {
      const std::int64_t room = slice.count;
      slice = whole(stored->tensor, slice.offset);
      slice.count = std::min(slice.count, room);
    }
  }
  return slices;
}

}  // namespace

void check_same_model(const SlotSet& slots, Store& store, CheckpointId id) {
  check_same_model(*read_manifest(store, id).atlas, slots);
}

std::vector<std::string> reshard_piece(SlotSet& slots, Store& store, CheckpointId id,
                                       const std::stop_token& stop, Store* spare) {
  std::vector<Store*> stores{&store, spare};
  std::erase(stores, nullptr);
  std::vector<std::string> problems;
  const Complain complain = [&](const std::string& problem) { problems.push_back(problem); };
  TensorReader reader(
      read_manifest(store, id).atlas,
      [&](const PieceSummary& piece) { return open_copies(stores, id, piece, complain); }, stop);
  const Layout& layout = slots.layout();
  check_same_model(reader.atlas(), slots);
  const int index = slots.evict_for(id);
  const auto slot = slots.slot(index);
  std::vector<Slice> slices = fitted(layout.slices, reader.atlas());
  // Only optional tensors can be absent by now.
  std::erase_if(slices, [&](const Slice& slice) {
    const bool is_absent = reader.atlas().find(slice.tensor) == nullptr;
    if (is_absent) {
      std::ranges::fill(slot->state().subspan(slice.offset, slice.bytes()), std::byte{0});
    }
    return is_absent;
  });
  reader.read(slices, slot->state());
  for (std::size_t chunk = 0; chunk < layout.chunks(); ++chunk) {
    const Bytes rest = slot->state().subspan(chunk * layout.chunk_bytes);
    slot->checksums()[chunk] = checksum(rest.first(std::min(layout.chunk_bytes, rest.size())));
  }
  slots.table().publish(index, id);
  return problems;
}

}  // namespace backstay::ckpt
