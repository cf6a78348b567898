#include "ckpt/reshard.h"

#include <gmock/gmock.h>

#include "ckpt/digest.h"
#include "ckpt/piece_file.h"
#include "tests/ckpt/fixtures.h"
#include "tests/ckpt/memory_store.h"
#include "tests/ckpt/property.h"
#include "tests/ckpt/slices.h"

namespace backstay::ckpt {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr CheckpointId kId = id_of(1, 5);

// The bytes of a piece. A per-rank value's elements are raised by 1000 for each rank.
std::string contents_of(const Layout& layout) {
  std::string bytes(layout.bytes, '\0');
  for (const Slice& slice : layout.slices) {
    std::vector<std::int32_t> values = positions_of(slice);
    for (std::int32_t& value : values) {
      value += 1000 * slice.tensor.owner.value_or(Rank(0)).value;
    }
    bytes.replace(slice.offset, slice.bytes(), text_of(std::as_bytes(std::span(values))));
  }
  return bytes;
}

// Returns the checkpoint's digest.
std::string save(Store& store, const std::vector<Layout>& layouts,
                 Compression compression = Compression::zstd) {
  std::vector<PieceRecord> pieces;
  for (const Layout& layout : layouts) {
    SlotSet slots(Rank(std::ssize(pieces)), std::ssize(layouts), std::make_shared<Layout>(layout));
    slots.grow(1);
    std::ranges::copy(bytes_of(contents_of(layout)), slots.slot(0)->state().begin());
    publish(slots, 0, kId);
    pieces.push_back(write_piece(store, *slots.open(kId), compression, {}));
  }
  write_manifest(store, {kId, {kId.generation}, std::ssize(layouts)}, pieces);
  TensorReader reader(store, kId);
  return digest(reader);
}

// As one rank of several.
std::string load(Store& store, const Layout& layout) {
  SlotSet slots(Rank(0), 2, std::make_shared<Layout>(layout));
  slots.grow(1);
  reshard_piece(slots, store, kId, {});
  return std::string(text_of(slots.slot(0)->state()));
}

// Each rank has its rows of each tensor, as torch.chunk deals them.
std::vector<Layout> by_rows(const std::vector<LogicalTensor>& tensors, std::int64_t ranks) {
  std::vector<Layout> layouts;
  for (std::int64_t rank = 0; rank < ranks; ++rank) {
    std::vector<Slice> slices;
    for (const LogicalTensor& tensor : tensors) {
      const std::int64_t rows = divide_up(tensor.shape[0], ranks);
      if (Slice slice = whole(tensor, 0); rank * rows < tensor.shape[0]) {
        slice.box_start[0] = rank * rows;
        slice.box_shape[0] = std::min(rows, tensor.shape[0] - rank * rows);
        slice.count = element_count(slice.box_shape);
        slices.push_back(slice);
      }
    }
    layouts.push_back(packed(slices));
  }
  return layouts;
}

TEST(Reshard, AnyLayoutLoadsFromAnyOtherAndHasTheSameDigest) {
  check_property([] {
    const std::vector<LogicalTensor> tensors = any_tensors();
    MemoryStore store;
    const std::string on_one_rank = save(store, any_layouts(tensors, 1));
    RC_ASSERT(save(store, any_layouts(tensors, 1 + up_to(6))) == on_one_rank);
    for (const Layout& layout : any_layouts(tensors, 1 + up_to(6))) {
      RC_ASSERT(load(store, layout) == contents_of(layout));
    }
  });
}

TEST(Reshard, FourRanksLoadOnThreeTwoAndSixAndStorageIsReadAboutOnce) {
  const std::vector<LogicalTensor> tensors{{"z", DType::i32, {1009, 251}},
                                           {"few rows", DType::i32, {3, 1013}},
                                           {"a", DType::i32, {503, 7, 61}}};
  MemoryStore store;
  save(store, by_rows(tensors, 4), Compression::none);
  const std::uint64_t stored = read_manifest_head(store, kId).stored_bytes;
  for (const std::int64_t ranks : {3, 2, 6}) {
    store.bytes_read = 0;
    for (const Layout& layout : by_rows(tensors, ranks)) {
      EXPECT_TRUE(load(store, layout) == contents_of(layout));
    }
    EXPECT_LT(store.bytes_read, 1.1 * stored) << ranks;
  }
}

TEST(Reshard, ReadsEachChunkOnceWhateverTheOrderOfTheTensors) {
  std::vector<LogicalTensor> tensors(3000);
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    tensors[index] = {std::to_string(index), DType::i32, {97}};
  }
  MemoryStore store;
  save(store, by_rows(tensors, 1), Compression::none);
  const std::uint64_t stored = store.bytes_read;
  std::ranges::shuffle(tensors, std::mt19937(1));
  const Layout shuffled = by_rows(tensors, 1)[0];

  EXPECT_TRUE(load(store, shuffled) == contents_of(shuffled));
  EXPECT_EQ(store.bytes_read, 2 * stored);
  EXPECT_LT(stored, 1.2 * shuffled.bytes);
}

TEST(Reshard, ARankWithNoTensorsSavesAndLoads) {
  const std::vector<LogicalTensor> tensors{{"t", DType::i32, {2, 5}}};
  MemoryStore store;
  ASSERT_EQ(by_rows(tensors, 4)[3].bytes, 0);
  EXPECT_EQ(save(store, by_rows(tensors, 1)), save(store, by_rows(tensors, 4)));
  for (const Layout& layout : by_rows(tensors, 3)) {
    EXPECT_EQ(load(store, layout), contents_of(layout));
  }
}

TEST(PerRankValues, EachComesBackToItsRankAndNewRanksTakeThemInTurn) {
  const auto random_state = [](std::int64_t owner) {
    return whole({"random", DType::i32, {3}, Rank(owner)}, 0);
  };
  const Slice shared = whole({"t", DType::i32, {2}}, 0);
  MemoryStore store;
  const std::string without = save(store, {packed({shared})});

  EXPECT_EQ(save(store, {packed({shared, random_state(0)}), packed({random_state(1)})}), without);
  for (const std::int64_t rank : {0, 1, 2, 5}) {
    EXPECT_EQ(load(store, packed({random_state(rank)})),
              contents_of(packed({random_state(rank % 2)})));
  }
}

TEST(Digest, IsTheDocumentedHash) {
  MemoryStore store;
  // printf '1:t i32 [1,2]\n\0\0\0\0\1\0\0\0' | sha256sum
  EXPECT_EQ(save(store, {packed({whole({"t", DType::i32, {1, 2}}, 0)})}),
            "d94eff46022442a36a060eba7b674a883772ab0f2a1eeb501f4bafe475775ac2");
}

TEST(Reshard, RefusesAModelWithALayerMoreOrFewerOrAnotherShape) {
  const auto layer = [](const char* name, Shape shape = {4, 4}) {
    return whole({name, DType::i32, std::move(shape)}, 0);
  };
  MemoryStore store;
  save(store, {packed({layer("0.w")}), packed({layer("1.w"), layer("1.b")})});
  const auto loading = [&](const Slice& own, std::vector<std::string> model) {
    Layout layout = packed({own});
    layout.model = std::move(model);
    return [&store, layout] { load(store, layout); };
  };
  EXPECT_THAT(loading(layer("0.w"), {"0.w", "1.w", "1.b", "2.w", "2.b"}),
              ThrowsMessage<InputError>(HasSubstr("it has no tensor 2.b, 2.w")));
  EXPECT_THAT(loading(layer("0.w"), {"0.w"}),
              ThrowsMessage<InputError>(HasSubstr("this model has no tensor 1.b, 1.w")));
  EXPECT_THAT(loading(layer("0.w", {2, 8}), {}),
              ThrowsMessage<InputError>(HasSubstr("0.w is i32[4, 4], not i32[2, 8]")));
}

}  // namespace
}  // namespace backstay::ckpt
