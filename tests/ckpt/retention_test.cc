#include <gmock/gmock.h>

#include <future>

#include "ckpt/claim.h"
#include "ckpt/names.h"
#include "ckpt/verify.h"
#include "tests/ckpt/memory_store.h"
#include "tests/ckpt/saves.h"

namespace backstay::ckpt {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST(Retention, KeepsTheFirstCheckpointAtOrAfterEachMultiple) {
  MemoryStore store;
  for (const std::int64_t step : {40, 100, 130, 199, 215, 260, 420, 430, 440}) {
    prune(store, save_step(store, step), {.keep = 1, .keep_every = 100});
  }
  EXPECT_THAT(committed_steps(store), ElementsAre(100, 215, 420, 440));
}

TEST(Retention, AMilestoneThatCannotBeReadStaysAndSoDoesTheNext) {
  MemoryStore store;
  save_step(store, 100);
  store.files[manifest_key(id_of(1, 100))][30] ^= 1;
  for (const std::int64_t step : {110, 120, 130}) {
    prune(store, save_step(store, step), {.keep = 1, .keep_every = 100});
  }
  EXPECT_THAT(committed_steps(store), ElementsAre(110, 130));
  EXPECT_EQ(store.list("").size(), 3);
}

TEST(Retention, NeverTakesTheLastGoodCheckpointForOneThatArrivedDamaged) {
  const std::string piece = piece_key(id_of(1, 20), Rank(1));
  const std::vector<std::function<void(MemoryStore&)>> damages{
      [&](MemoryStore& store) { store.files.erase(piece); },
      [&](MemoryStore& store) { store.files[piece].resize(5000); },
      [&](MemoryStore& store) { store.files[manifest_key(id_of(1, 20))].pop_back(); }};
  for (const auto& damage : damages) {
    MemoryStore store;
    save_step(store, 10);
    const ManifestHead head = save_step(store, 20);
    damage(store);
    EXPECT_THAT(prune(store, head, {1}).problem, testing::AnyOf("", HasSubstr(piece)));
    EXPECT_THAT(verify(store, id_of(1, 10)), IsEmpty());
  }
}

TEST(Retention, PinsAndClaimsHoldUntilTheyAreGivenUpOrLapse) {
  MemoryStore store;
  for (const std::int64_t step : {1, 2, 3}) {
    save_step(store, step);
  }
  set_pinned(store, id_of(1, 1), true);
  store.put(folder_of(id_of(1, 3)) + "/claim-1000000000-0000abcd", {});
  {
    const Claim claim(store, id_of(1, 2));
    prune(store, save_step(store, 4), {1});
    EXPECT_THAT(committed_steps(store), ElementsAre(1, 2, 4));
  }
  set_pinned(store, id_of(1, 1), false);
  prune(store, save_step(store, 5), {1});
  EXPECT_THAT(store.list(""), ElementsAre(folder_of(id_of(1, 5))));

  EXPECT_THROW(Claim(store, id_of(1, 2)), Error);
  EXPECT_THROW(set_pinned(store, id_of(1, 2), true), Error);
  EXPECT_EQ(store.list("").size(), 1);
}

TEST(Retention, APinThatComesJustBeforeTheManifestGoesStillHolds) {
  struct RacingStore : MemoryStore {
    void remove(const std::string& key) override {
      if (key == manifest_key(id_of(1, 1))) {
        set_pinned(*this, id_of(1, 1), true);
      }
      MemoryStore::remove(key);
    }
  } store;
  save_step(store, 1);
  EXPECT_EQ(prune(store, save_step(store, 2), {1}).kept.size(), 2);
  EXPECT_THAT(verify(store, id_of(1, 1)), IsEmpty());
}

TEST(Retention, ACheckpointThatCannotBeRemovedShieldsNoOther) {
  struct StubbornStore : MemoryStore {
    void remove(const std::string& key) override {
      if (key == manifest_key(id_of(1, 1))) {
        throw Error("permission denied");
      }
      MemoryStore::remove(key);
    }
  } store;
  save_step(store, 1);
  save_step(store, 2);
  const Pruning pruning = prune(store, save_step(store, 3), {1});
  EXPECT_EQ(pruning.problem, "permission denied");
  EXPECT_THAT(steps_of(pruning.kept), ElementsAre(1, 3));
  EXPECT_THAT(committed_steps(store), ElementsAre(1, 3));
}

TEST(Retention, ACheckpointThatCannotBeReadShieldsNoOtherAndIsNotForgotten) {
  struct FailingStore : MemoryStore {
    std::vector<std::string> list(const std::string& folder) override {
      return folder == unlistable ? throw Error("cannot list") : MemoryStore::list(folder);
    }
    std::unique_ptr<Reader> open(const std::string& key) override {
      return key == manifest_key(id_of(1, 3)) ? throw Error("bad sector") : MemoryStore::open(key);
    }
    std::string unlistable = folder_of(id_of(1, 1));
  } store;
  std::vector<ManifestHead> known;
  for (const std::int64_t step : {1, 2, 3, 4, 5}) {
    known.push_back(save_step(store, step));
  }
  store.files[manifest_key(id_of(1, 2))] = frame("", kFormatVersion + 1);

  const Pruning pruning = prune(store, known.back(), {1}, known);
  EXPECT_EQ(pruning.problem, "cannot list");
  EXPECT_THAT(steps_of(pruning.kept), ElementsAre(1, 2, 5));
  EXPECT_EQ(store.list("").size(), 3);

  store.unlistable = "";
  EXPECT_THAT(steps_of(prune(store, known.back(), {1}, known).kept), ElementsAre(1, 2, 3, 4, 5));
}

TEST(Catalog, AManifestThatIsMissingOrCutShortIsDamageOnlyOnceItHasAReceipt) {
  MemoryStore whole;
  const CheckpointId id = save_step(whole, 1).checkpoint;
  const std::string manifest = whole.files[manifest_key(id)];
  for (std::size_t size = 0; size <= manifest.size(); ++size) {
    MemoryStore store = whole;
    store.files[manifest_key(id)].resize(size);
    if (size == manifest.size()) {
      store.remove(manifest_key(id));
    }
    EXPECT_THAT(list_checkpoints(store).at(0).damage, HasSubstr(manifest_key(id))) << size;
    store.remove(receipt_key(id));
    const Entry entry = list_checkpoints(store).at(0);
    EXPECT_TRUE(!entry.head && entry.damage.empty()) << size;
  }
}

TEST(Catalog, ACheckpointThatIsPrunedWhileItIsListedIsNotDamaged) {
  struct RacingStore : MemoryStore {
    std::unique_ptr<Reader> open(const std::string& key) override {
      files.clear();
      return MemoryStore::open(key);
    }
  } store;
  save_step(store, 1);
  EXPECT_EQ(list_checkpoints(store).at(0).damage, "");
}

TEST(Claim, IsRenewedBeforeTheOldOneGoes) {
  struct WatchedStore : MemoryStore {
    void remove(const std::string& key) override {
      MemoryStore::remove(key);
      if (++removals == 1) {
        renewed.set_value(list_checkpoints(*this).at(0).claimed);
      }
    }
    int removals = 0;
    std::promise<bool> renewed;
  } store;
  save_step(store, 1);
  const Claim claim(store, id_of(1, 1), Seconds(1));
  EXPECT_TRUE(store.renewed.get_future().get());
}

TEST(Retention, LeavesFilesThatAreNotOursAndCheckpointsThatAreLinkedIn) {
  ScratchStore store;
  ScratchStore other_job;
  save_step(other_job, 1);
  const std::string linked = folder_of(id_of(1, 1));
  std::filesystem::create_directory_symlink(other_job.describe(linked), store.describe(linked));
  save_step(store, 2);
  const std::string folder = folder_of(id_of(1, 2));
  for (const std::string& key : {folder + "/rank-00000.piece.bak", folder_of(id_of(1, 3))}) {
    store.put(key, {});
  }
  store.put(draft_key(id_of(1, 2), Rank(0), 7), {});
  set_pinned(store, id_of(1, 1), true);
  set_pinned(store, id_of(1, 1), false);
  { const Claim claim(store, id_of(1, 1)); }
  prune(store, save_step(store, 4), {1});

  EXPECT_THAT(other_job.list(linked),
              ElementsAre("manifest", "rank-00000.piece", "rank-00001.piece", "receipt"));
  EXPECT_THAT(store.list(folder), ElementsAre("rank-00000.piece.bak"));
  EXPECT_TRUE(store.contains("", folder_of(id_of(1, 3))));
}

}  // namespace
}  // namespace backstay::ckpt
