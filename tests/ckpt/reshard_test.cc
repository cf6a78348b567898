#include "ckpt/reshard.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "ckpt/digest.h"
#include "ckpt/piece_file.h"
#include "tests/ckpt/fixtures.h"
#include "tests/ckpt/property.h"

namespace backstay::ckpt {
namespace {

constexpr CheckpointId kId = id_of(1, 5);

// Each element holds its own position in the tensor, counted the slow way.
std::vector<std::int32_t> positions_of(const Slice& slice) {
  const Shape& shape = slice.tensor.shape;
  std::vector<std::int32_t> in_box;
  for (std::int32_t position = 0; position < element_count(shape); ++position) {
    bool inside = true;
    std::int64_t rest = position;
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      const std::int64_t at = rest % shape[axis] - slice.box_start[axis];
      inside = inside && at >= 0 && at < slice.box_shape[axis];
    }
    if (inside) {
      in_box.push_back(position);
    }
  }
  return {in_box.begin() + slice.first, in_box.begin() + slice.first + slice.count};
}

std::int64_t up_to(std::int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::int64_t>(0, most + 1));
}

// Cuts a tensor along one axis, as model parallelism does, and each box flat, as optimizers do.
std::vector<Slice> partition(const LogicalTensor& tensor) {
  std::vector<Slice> boxes{whole(tensor, 0)};
  if (!tensor.shape.empty()) {
    const std::size_t axis = up_to(static_cast<std::int64_t>(tensor.shape.size()) - 1);
    boxes.push_back(boxes[0]);
    boxes[0].box_shape[axis] = boxes[1].box_start[axis] = up_to(tensor.shape[axis]);
    boxes[1].box_shape[axis] -= boxes[1].box_start[axis];
  }
  std::vector<Slice> slices;
  for (Slice slice : boxes) {
    const std::int64_t total = element_count(slice.box_shape);
    slice.count = up_to(total);
    slices.push_back(slice);
    slice.first = slice.count;
    slice.count = total - slice.first;
    slices.push_back(slice);
  }
  return slices;
}

std::unique_ptr<SlotSet> slots_for(const Slice& slice, Rank rank, std::int64_t ranks) {
  const Layout layout{{slice}, round_up(slice.bytes(), kBlockBytes), kBlockBytes};
  auto slots = std::make_unique<SlotSet>(rank, ranks, std::make_shared<Layout>(layout));
  slots->grow(1);
  return slots;
}

// Saves one rank for each slice, and returns the checkpoint's digest.
std::string save(Store& store, const std::vector<Slice>& slices) {
  std::vector<PieceRecord> pieces;
  const auto ranks = std::ssize(slices);
  for (const Slice& slice : slices) {
    const auto slots = slots_for(slice, Rank(std::ssize(pieces)), ranks);
    const auto positions = positions_of(slice);
    std::ranges::copy(std::as_bytes(std::span(positions)), slots->slot(0)->state().begin());
    publish(*slots, 0, kId);
    pieces.push_back(write_piece(store, *slots->open(kId), Compression::zstd, {}));
  }
  write_manifest(store, {kId, {kId.generation}, ranks}, pieces);
  TensorReader reader(store, kId);
  return digest(reader);
}

TEST(Reshard, AnyLayoutLoadsFromAnyOtherAndHasTheSameDigest) {
  check_property([] {
    LogicalTensor tensor{"t", DType::i32, Shape(up_to(3))};
    std::ranges::generate(tensor.shape, [] { return up_to(23); });
    ScratchStore store;
    const std::string whole_digest = save(store, {whole(tensor, 0)});
    RC_ASSERT(save(store, partition(tensor)) == whole_digest);
    for (const Slice& slice : partition(tensor)) {
      const auto slots = slots_for(slice, Rank(0), 1);
      reshard_piece(*slots, store, kId, {});
      const auto expected = positions_of(slice);
      RC_ASSERT(std::ranges::equal(slots->slot(0)->state().first(slice.bytes()),
                                   std::as_bytes(std::span(expected))));
    }
  });
}

TEST(Digest, IsTheDocumentedHash) {
  ScratchStore store;
  // printf '1:t i32 [1,2]\n\0\0\0\0\1\0\0\0' | sha256sum
  EXPECT_EQ(save(store, {whole({"t", DType::i32, {1, 2}}, 0)}),
            "d94eff46022442a36a060eba7b674a883772ab0f2a1eeb501f4bafe475775ac2");
}

TEST(Reshard, RefusesAnotherModelAndACheckpointWithAHole) {
  ScratchStore store;
  Slice part = whole({"t", DType::i32, {4, 4}}, 0);
  save(store, {part});
  const auto load = [&](const LogicalTensor& tensor) {
    return [&store, tensor] {
      reshard_piece(*slots_for(whole(tensor, 0), Rank(0), 1), store, kId, {});
    };
  };
  using testing::HasSubstr;
  using testing::ThrowsMessage;
  EXPECT_THAT(load({"u", DType::i32, {4, 4}}), ThrowsMessage<InputError>(HasSubstr("no tensor u")));
  EXPECT_THAT(load({"t", DType::i32, {2, 8}}),
              ThrowsMessage<InputError>(HasSubstr("t is i32[4, 4], not i32[2, 8]")));
  part.count = 15;
  EXPECT_THAT([&] { save(store, {part}); }, ThrowsMessage<Error>(HasSubstr("lack part")));
}

}  // namespace
}  // namespace backstay::ckpt
