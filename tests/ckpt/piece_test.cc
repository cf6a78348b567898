#include <gmock/gmock.h>

#include "ckpt/catalog.h"
#include "ckpt/frame.h"
#include "ckpt/load.h"
#include "ckpt/names.h"
#include "ckpt/piece_file.h"
#include "ckpt/verify.h"
#include "tests/ckpt/fixtures.h"

namespace backstay::ckpt {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr CheckpointId kId = id_of(1, 5);

class PieceTest : public testing::TestWithParam<Compression> {
 protected:
  void save(Store& store) {
    const PieceRecord record = write_piece(store, *original_->open(kId), GetParam(), {});
    write_manifest(store, {kId, {kId.generation}}, {record});
  }

  static Candidate copy_in(Store& store, Tier tier) {
    return {tier, [&store] { return open_piece(store, kId, Rank(0)); }};
  }

  ScratchStore store_;
  std::unique_ptr<SlotSet> original_ = make_slots(3, kId);
  std::unique_ptr<SlotSet> loaded_ = make_slots(3, std::nullopt);
};

TEST_P(PieceTest, ComesBackFromAFileThatWasCopiedFromAFile) {
  save(store_);
  ScratchStore second;
  write_piece(second, *open_piece(store_, kId, Rank(0)), Compression::zstd, {});

  EXPECT_TRUE(load_piece(*loaded_, kId, {copy_in(second, Tier::persistent)}, {}).whole);
  EXPECT_TRUE(same_piece(*loaded_, *original_, kId));
}

TEST_P(PieceTest, AFlippedBitInAnyByteOfAnyFileIsFoundAndNamed) {
  save(store_);
  ASSERT_THAT(verify(store_, kId), IsEmpty());
  for (const std::string& key : {manifest_key(kId), piece_key(kId, Rank(0))}) {
    const auto size = static_cast<std::streamoff>(store_.open(key)->size());
    // Every byte of the descriptions, and a sample of the chunks.
    for (std::streamoff at = 0; at<size; at += size - at> 400 ? 101 : 1) {
      store_.flip_bit(key, at);
      ASSERT_THAT(verify(store_, kId), ElementsAre(HasSubstr(store_.describe(key)))) << at;
      store_.flip_bit(key, at);
    }
  }
}

TEST_P(PieceTest, BadChunksComeFromTheNextCopy) {
  ScratchStore far;
  save(store_);
  save(far);
  store_.flip_bit(piece_key(kId, Rank(0)), 10);
  far.flip_bit(piece_key(kId, Rank(0)), 9000);

  EXPECT_FALSE(load_piece(*loaded_, kId, {copy_in(store_, Tier::local)}, {}).whole);
  EXPECT_THAT(loaded_->contents(), IsEmpty());
  const LoadResult result =
      load_piece(*loaded_, kId, {copy_in(store_, Tier::local), copy_in(far, Tier::persistent)}, {});
  EXPECT_THAT(result.tiers, ElementsAre(Tier::local, Tier::persistent));
  EXPECT_THAT(result.problems, ElementsAre(HasSubstr("chunk 0 fails")));
  EXPECT_TRUE(same_piece(*loaded_, *original_, kId));
}

TEST_P(PieceTest, ADamagedSlotIsNeverSavedAndIsRepairedWhereItLies) {
  save(store_);
  const auto damaged = make_slots(3, kId);
  damaged->slot(0)->state()[5000] ^= std::byte{1};
  ScratchStore other;
  EXPECT_THROW(write_piece(other, *damaged->open(kId), GetParam(), {}), Error);

  const Candidate memory{Tier::memory, [&] { return damaged->open(kId); }};
  const LoadResult result = load_piece(*damaged, kId, {memory, copy_in(store_, Tier::local)}, {});
  EXPECT_THAT(result.tiers, ElementsAre(Tier::memory, Tier::local));
  EXPECT_EQ(damaged->table().find(kId), 0);
  EXPECT_TRUE(same_piece(*damaged, *original_, kId));
}

TEST_P(PieceTest, AnotherStepsFileDoesNotPassForThisOne) {
  save(store_);
  const CheckpointId other = id_of(1, 6);
  std::filesystem::rename(store_.describe(folder_of(kId)), store_.describe(folder_of(other)));
  EXPECT_THROW(open_piece(store_, other, Rank(0)), Error);
  EXPECT_THROW(read_manifest(store_, other), Error);
}

INSTANTIATE_TEST_SUITE_P(Files, PieceTest, testing::Values(Compression::none, Compression::zstd));

TEST(Manifest, ANewerFormatIsRefusedRatherThanTakenForDamage) {
  ScratchStore store;
  store.put(manifest_key(kId), bytes_of(frame("anything", kFormatVersion + 1)));
  EXPECT_THAT([&] { list_checkpoints(store); },
              testing::ThrowsMessage<NewerFormat>(HasSubstr("upgrade")));
}

}  // namespace
}  // namespace backstay::ckpt
