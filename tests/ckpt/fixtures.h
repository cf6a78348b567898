#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <random>

#include "base/checksum.h"
#include "ckpt/posix_store.h"
#include "ckpt/slot_set.h"

namespace backstay::ckpt {

constexpr CheckpointId id_of(std::int64_t generation, std::int64_t step) {
  return {Generation(generation), Step(step)};
}

// A store in a folder of its own, which goes with it.
class ScratchStore : public PosixStore {
 public:
  explicit ScratchStore(Access access = Access::direct) : PosixStore(make_folder(), access) {}
  ~ScratchStore() override { std::filesystem::remove_all(describe("")); }

  void flip_bit(const std::string& key, std::streamoff offset) {
    std::fstream file(describe(key), std::ios::in | std::ios::out | std::ios::binary);
    const int byte = file.seekg(offset).get();
    file.seekp(offset).put(static_cast<char>(byte ^ 4));
  }

 private:
  static std::string make_folder() {
    std::string path = testing::TempDir() + "backstay-XXXXXX";
    return mkdtemp(path.data());
  }
};

// One fp32 tensor that fills `chunks` chunks of one block, less a little padding.
inline std::shared_ptr<const Layout> float_layout(std::int64_t chunks) {
  const std::uint64_t bytes = chunks * kBlockBytes;
  const LogicalTensor tensor{"weight", DType::f32, {static_cast<std::int64_t>(bytes / 4 - 3)}};
  return std::make_shared<Layout>(Layout{{whole(tensor, 0)}, bytes, kBlockBytes});
}

// Like trained weights: close exponents, and mantissas that are noise.
inline void fill_with_weights(MutableBytes bytes, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> weight(0, 0.02F);
  const std::span floats(reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float));
  std::ranges::generate(floats, [&] { return weight(random); });
}

// Does a rank's part: checksums what is in the slot, and publishes it.
inline void publish(SlotSet& slots, int index, CheckpointId id) {
  const auto slot = slots.slot(index);
  const Layout& layout = slots.layout();
  for (std::size_t chunk = 0; chunk < layout.chunks(); ++chunk) {
    const Bytes rest = slot->state().subspan(chunk * layout.chunk_bytes);
    slot->checksums()[chunk] = checksum(rest.first(std::min(layout.chunk_bytes, rest.size())));
  }
  slots.table().publish(index, id);
}

// Two slots of rank 0, the first holding `id` if that is given.
inline std::unique_ptr<SlotSet> make_slots(std::int64_t chunks, std::optional<CheckpointId> id) {
  auto slots = std::make_unique<SlotSet>(Rank(0), 1, float_layout(chunks));
  slots->grow(2);
  if (id) {
    fill_with_weights(slots->slot(0)->state().first(slots->layout().slices[0].bytes()),
                      id->step.value);
    publish(*slots, 0, *id);
  }
  return slots;
}

inline bool same_piece(const SlotSet& left, const SlotSet& right, CheckpointId id) {
  const auto a = left.slot(left.table().find(id).value());
  const auto b = right.slot(right.table().find(id).value());
  return std::ranges::equal(a->state(), b->state()) &&
         std::ranges::equal(a->checksums(), b->checksums());
}

}  // namespace backstay::ckpt
