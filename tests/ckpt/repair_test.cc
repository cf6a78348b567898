#include "ckpt/repair.h"

#include <gmock/gmock.h>

#include "ckpt/names.h"
#include "ckpt/verify.h"
#include "tests/ckpt/memory_store.h"
#include "tests/ckpt/saves.h"

namespace backstay::ckpt {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr CheckpointId kId = id_of(1, 1);

MemoryStore saved() {
  MemoryStore store;
  save_step(store, 1);
  return store;
}

// The same step, generation and layout, with other weights.
MemoryStore saved_by_another_job() {
  MemoryStore store;
  std::vector<PieceRecord> pieces;
  for (Rank rank; rank.value < kSavedRanks; rank = rank + 1) {
    const auto slots = slots_of_step(rank, id_of(1, 2));
    publish(*slots, 0, kId);
    pieces.push_back(write_piece(store, *slots->open(kId), Compression::zstd, {}));
  }
  write_manifest(store, {kId, {kId.generation}, kSavedRanks}, pieces);
  return store;
}

TEST(Repair, JoinsTheGoodChunksOfTwoDamagedCopiesAndRebuildsAManifest) {
  ScratchStore store;
  ScratchStore other;
  save_step(store, 1);
  save_step(other, 1, Compression::none);
  store.flip_bit(piece_key(kId, Rank(0)), 10);
  other.flip_bit(piece_key(kId, Rank(0)), 9000);
  store.remove(piece_key(kId, Rank(1)));
  store.flip_bit(manifest_key(kId), 30);
  store.flip_bit(receipt_key(kId), 30);

  EXPECT_EQ(repair(store, false, kId, {&other}).size(), 3);
  EXPECT_THAT(verify(store, kId), IsEmpty());
  EXPECT_TRUE(restores(store, kId));
}

TEST(Repair, LeavesAFileAloneWhenAChunkIsBadEverywhere) {
  MemoryStore store = saved();
  store.files[piece_key(kId, Rank(0))][10] ^= 1;
  MemoryStore other = store;

  EXPECT_THAT(repair(store, false, kId, {&other}), IsEmpty());
  EXPECT_EQ(store.files, other.files);
}

TEST(Repair, TakesNothingFromAnotherCheckpointOfTheSameName) {
  const std::string piece = piece_key(kId, Rank(0));
  const std::vector<std::function<void(MemoryStore&)>> damages{
      [&](MemoryStore& store) { store.files[piece][10] ^= 1; },
      [&](MemoryStore& store) { store.remove(piece); },
      [&](MemoryStore& store) {
        store.remove(piece);
        store.files[manifest_key(kId)][30] ^= 1;
        store.remove(receipt_key(kId));
      },
      // A manifest needn't record contents.
      [&](MemoryStore& store) {
        std::vector<PieceRecord> pieces;
        for (Rank rank; rank.value < kSavedRanks; rank = rank + 1) {
          pieces.push_back({rank, open_piece(store, kId, rank)->info().layout});
        }
        write_manifest(store, read_manifest_head(store, kId), pieces);
        store.files[piece][10] ^= 1;
      }};
  MemoryStore stranger = saved_by_another_job();
  MemoryStore twin = saved();
  for (const auto& damage : damages) {
    MemoryStore store = saved();
    damage(store);
    EXPECT_THAT(repair(store, false, kId, {&stranger}), IsEmpty());
    repair(store, false, kId, {&stranger, &twin});
    EXPECT_TRUE(restores(store, kId));
  }
}

TEST(Verify, NamesAPieceOfAnotherCheckpointOfTheSameName) {
  MemoryStore store = saved();
  const std::string key = piece_key(kId, Rank(1));
  store.files[key] = saved_by_another_job().files[key];
  EXPECT_THAT(verify(store, kId), ElementsAre(key + " doesn't match its manifest"));
}

TEST(Repair, AManifestAndItsReceiptMendEachOther) {
  const MemoryStore whole = saved();
  for (const std::string& key : {manifest_key(kId), receipt_key(kId)}) {
    MemoryStore store = whole;
    store.files[key][30] ^= 1;
    EXPECT_THAT(verify(store, kId), ElementsAre(HasSubstr(key)));
    EXPECT_THAT(repair(store, false, kId, {}), ElementsAre(key));
    EXPECT_EQ(store.files, whole.files);
  }
}

TEST(Repair, ANodeThatLostItsManifestGetsBackEveryPieceThatItHad) {
  MemoryStore store = saved();
  MemoryStore donor = saved();
  store.remove(manifest_key(kId));
  store.remove(piece_key(kId, Rank(1)));

  EXPECT_THAT(verify(store, kId), ElementsAre(HasSubstr("manifest"), HasSubstr("rank-00001")));
  EXPECT_EQ(repair(store, true, kId, {&donor}).size(), 2);
  EXPECT_TRUE(restores(store, kId));
}

TEST(Repair, KeepsItsDonorFromBeingPruned) {
  struct RacingStore : MemoryStore {
    std::unique_ptr<Writer> create(const std::string& key, std::uint64_t bytes) override {
      before_write();
      return MemoryStore::create(key, bytes);
    }
    std::function<void()> before_write = [] {};
  } store;
  save_step(store, 1);
  store.remove(piece_key(kId, Rank(0)));
  MemoryStore donor = saved();
  store.before_write = [&] { ASSERT_FALSE(remove_checkpoint(donor, kId)); };

  EXPECT_EQ(repair(store, false, kId, {&donor}).size(), 1);
  EXPECT_TRUE(remove_checkpoint(donor, kId));
}

}  // namespace
}  // namespace backstay::ckpt
