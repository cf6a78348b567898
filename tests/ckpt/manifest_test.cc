#include <gmock/gmock.h>

#include "ckpt/atlas.h"
#include "ckpt/frame.h"
#include "ckpt/names.h"
#include "ckpt/tensor_reader.h"
#include "ckpt/wire.h"
#include "tests/ckpt/memory_store.h"
#include "tests/ckpt/property.h"
#include "tests/ckpt/saves.h"
#include "tests/ckpt/slices.h"

namespace backstay::ckpt {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr CheckpointId kId = id_of(1, 5);

void commit(Store& store, const std::vector<Layout>& layouts) {
  std::vector<PieceRecord> pieces;
  pieces.reserve(layouts.size());
  for (const Layout& layout : layouts) {
    pieces.push_back({Rank(std::ssize(pieces)), std::make_shared<Layout>(layout)});
  }
  write_manifest(store, {kId, {kId.generation}, std::ssize(pieces)}, pieces);
}

TEST(Manifest, GivesBackEverySliceOfAnyLayout) {
  check_property([] {
    const std::vector<Layout> layouts = any_layouts(any_tensors(), 1 + up_to(6));
    MemoryStore store;
    commit(store, layouts);
    std::vector<std::vector<Slice>> found(layouts.size());
    const Manifest manifest = read_manifest(store, kId);
    for (const StoredTensor& stored : manifest.atlas->tensors()) {
      stored.for_each_slice(
          [&](Rank rank, const Slice& each) { found[rank.value].push_back(each); });
    }
    for (std::size_t rank = 0; rank < layouts.size(); ++rank) {
      std::vector<Slice> expected = layouts[rank].slices;
      std::erase_if(expected, [](const Slice& slice) { return slice.count == 0; });
      RC_ASSERT(std::ranges::is_permutation(found[rank], expected));
      RC_ASSERT(manifest.atlas->pieces()[rank].describes(layouts[rank]));
    }
  });
}

TEST(Manifest, IsCommittedExactlyWhenEveryElementIsHeldOnce) {
  int refused = 0;
  check_property([&] {
    const LogicalTensor tensor = any_tensor("t");
    std::vector<Slice> slices = partition(tensor);
    // Most of these keep the number of elements right.
    Slice& moved = slices[up_to(std::ssize(slices) - 1)];
    moved.first = up_to(element_count(moved.box_shape) - moved.count);
    for (std::size_t axis = 0; axis < tensor.shape.size() && up_to(1) == 0; ++axis) {
      moved.box_start[axis] = up_to(tensor.shape[axis] - moved.box_shape[axis]);
    }
    std::set<std::int32_t> held;
    for (const Slice& slice : slices) {
      std::ranges::copy(positions_of(slice), std::inserter(held, held.end()));
    }
    MemoryStore store;
    if (std::ssize(held) == element_count(tensor.shape)) {
      commit(store, {packed(slices)});
    } else {
      RC_ASSERT_THROWS_AS(commit(store, {packed(slices)}), Error);
      RC_ASSERT(store.files.empty());
      ++refused;
    }
  });
  EXPECT_GT(refused, 10);
}

TEST(Manifest, RefusesTwoRanksThatEachHoldAllOfATensor) {
  MemoryStore store;
  const Layout layout = packed({whole({"buffer", DType::f32, {4}}, 0)});
  EXPECT_THAT(([&] {
                commit(store, {layout, layout});
              }),
              ThrowsMessage<Error>(HasSubstr("part of tensor buffer twice")));
}

TEST(Manifest, RefusesAnOwnerThatCouldNotBeReadBack) {
  for (const std::int64_t owner : {std::int64_t{-5}, kMostRanks}) {
    MemoryStore store;
    EXPECT_THAT(
        [&] {
          commit(store, {packed({whole({"t", DType::f32, {4}, Rank(owner)}, 0)})});
        },
        ThrowsMessage<Error>(HasSubstr("can't belong to rank")));
  }
}

TEST(Manifest, TakesNoMoreRoomForATensorThatIsCutOverMoreRanks) {
  const auto size_with = [](std::int64_t ranks, int tensors) {
    std::vector<Layout> layouts;
    for (std::int64_t rank = 0; rank < ranks; ++rank) {
      std::vector<Slice> slices;
      for (int index = 0; index < tensors; ++index) {
        const LogicalTensor tensor{std::to_string(index), DType::f32, {ranks * 2, 8}};
        slices.push_back({tensor, {rank * 2, 0}, {2, 8}, 0, 16});
      }
      layouts.push_back(packed(slices));
    }
    MemoryStore store;
    commit(store, layouts);
    return store.files[manifest_key(kId)].size();
  };
  EXPECT_LT(size_with(2048, 21) - size_with(2048, 1), 20 * 50);
}

// Each has good checksums, as one that was made with bad intent would.
TEST(Manifest, RefusesAbsurdContents) {
  using Head = proto::ManifestHead;
  using Atlas = proto::Atlas;
  constexpr std::int64_t kHuge = std::int64_t{1} << 62;
  const auto series = [](int index, std::int64_t value) {
    return [=](Head&, Atlas& atlas) { atlas.mutable_entries(0)->set_series(index, value); };
  };
  const auto tensor = [](Atlas& atlas) { return atlas.mutable_entries(0)->mutable_tensor(); };
  std::vector<std::function<void(Head&, Atlas&)>> changes{
      [](Head& head, Atlas&) { head.set_ranks(kHuge); },
      [](Head& head, Atlas&) { head.set_ranks_here(1, -1); },
      [](Head&, Atlas& atlas) { atlas.mutable_pieces(0)->set_bytes(kHuge); },
      [](Head&, Atlas& atlas) { atlas.mutable_pieces(0)->set_chunk_bytes(0); },
      [](Head&, Atlas& atlas) { atlas.mutable_pieces(1)->set_rank(0); },
      [](Head&, Atlas& atlas) { atlas.mutable_entries(0)->add_series(1); },
      [](Head&, Atlas& atlas) { atlas.mutable_entries()->SwapElements(0, 1); },
      [&](Head&, Atlas& atlas) { tensor(atlas)->set_shape(0, kHuge); },
      [&](Head&, Atlas& atlas) { tensor(atlas)->set_shape(0, std::int64_t{1} << 40); },
      [&](Head&, Atlas& atlas) { tensor(atlas)->mutable_shape()->Resize(1000, 1); },
      [&](Head&, Atlas& atlas) { tensor(atlas)->set_dtype(257); },
      [&](Head&, Atlas& atlas) { tensor(atlas)->set_name(std::string(kMiB, 'a')); },
      series(0, 0),
      series(3, 7),
      series(4, 8192)};
  for (int index = 0; index < 11; ++index) {
    changes.emplace_back(series(index, kHuge));
    changes.emplace_back(series(index, -kHuge));
  }
  for (std::size_t change = 0; change < changes.size(); ++change) {
    MemoryStore store;
    Head head = to_proto(save_step(store, kId.step.value));
    Atlas atlas = to_proto(*read_manifest(store, kId).atlas);
    changes[change](head, atlas);
    store.files[manifest_key(kId)] =
        frame(head.SerializeAsString()) + frame(atlas.SerializeAsString());
    const Layout layout = slots_of_step(Rank(0), std::nullopt)->layout();
    std::vector<std::byte> bytes(layout.bytes);
    EXPECT_THAT([&] { TensorReader(store, kId).read(layout.slices, bytes); },
                ThrowsMessage<Error>(testing::AnyOf(HasSubstr("damaged"), HasSubstr("outside"))))
        << change;
  }
}

TEST(Names, ThatAreNotExactlyOursNameNoCheckpoint) {
  for (const char* name : {"step-00000005-g1/..", "../step-00000005-g1", "step-5-g1",
                           "step-00000005-g1.bak", "step-99999999999999999999-g1", ""}) {
    EXPECT_FALSE(parse_folder(name)) << name;
  }
  EXPECT_EQ(parse_folder("step-00000005-g1"), kId);
}

}  // namespace
}  // namespace backstay::ckpt
