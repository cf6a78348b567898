// What every store must do. S3 takes part when BACKSTAY_TEST_S3 gives a URL: tests/job does that.

#include <gmock/gmock.h>

#include <future>

#include "base/error.h"
#include "ckpt/claim.h"
#include "ckpt/names.h"
#include "ckpt/open_store.h"
#include "ckpt/repair.h"
#include "ckpt/verify.h"
#include "tests/ckpt/memory_store.h"
#include "tests/ckpt/saves.h"
#include "tests/ckpt/simulated_disk.h"

namespace backstay::ckpt {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

constexpr const char* kS3Variable = "BACKSTAY_TEST_S3";

std::vector<std::string> kinds() {
  if (std::getenv(kS3Variable) != nullptr) {
    return {"s3"};
  }
  return {"direct", "direct_refused", "shared", "shared_with_timeout", "bucket"};
}

class Conformance : public testing::TestWithParam<std::string> {
 protected:
  Conformance() {
    const std::string& kind = GetParam();
    const std::string folder = scratch_.describe("");
    if (kind == "direct_refused" || kind == "bucket") {
      using Kind = SimulatedDisk::Kind;
      disk_.emplace(folder, kind == "bucket" ? Kind::bucket : Kind::disk);
    }
    if (kind == "s3") {
      store_ = open_store(std::getenv(kS3Variable) + folder, kStorageTimeout);
    } else if (kind.starts_with("direct")) {
      store_ = std::make_unique<PosixStore>(folder, PosixStore::Access::direct);
    } else {
      store_ = kind.ends_with("timeout") ? open_store(folder, kStorageTimeout) : open_store(folder);
    }
  }

  ScratchStore scratch_;
  std::optional<SimulatedDisk> disk_;
  std::unique_ptr<Store> store_;
};

TEST_P(Conformance, ReadsBackAlignedAndUnalignedWritesWithProgressInOrder) {
  const Mapping data = Mapping::anonymous(41 * kMiB + kBlockBytes);
  const std::span words(reinterpret_cast<std::uint64_t*>(data.bytes().data()),
                        data.bytes().size() / 8);
  std::iota(words.begin(), words.end(), 0);
  std::vector<std::size_t> progress;
  const auto check_progress = [&] {
    EXPECT_TRUE(std::ranges::is_sorted(progress));
    EXPECT_EQ(std::exchange(progress, {}).back(), data.bytes().size());
  };
  const auto writer = store_->create("a/b/file", data.bytes().size());
  writer->append(data.bytes(), [&](std::size_t done) { progress.push_back(done); });
  writer->append(bytes_of("tail"), {});
  writer->finish();
  check_progress();

  const Mapping copy = Mapping::anonymous(data.bytes().size());
  const auto reader = store_->open("a/b/file");
  ASSERT_EQ(reader->size(), data.bytes().size() + 4);
  reader->read(0, copy.bytes(), [&](std::size_t done) {
    EXPECT_EQ(copy.bytes()[done - 8], data.bytes()[done - 8]);
    progress.push_back(done);
  });
  check_progress();
  EXPECT_TRUE(text_of(copy.bytes()) == text_of(data.bytes()));
  reader->read(reader->size() - 3, copy.bytes().first(3), {});
  EXPECT_EQ(text_of(copy.bytes().first(3)), "ail");
  EXPECT_THROW(reader->read(kMiB, copy.bytes(), {}), Error);
}

TEST_P(Conformance, ATransferEndsWhenItsProgressThrows) {
  const Mapping data = Mapping::anonymous(20 * kMiB);
  const Progress stop = [](std::size_t done) {
    if (done > 16 * kMiB) {
      throw Error("called off");
    }
  };
  EXPECT_THAT([&] { store_->create("file", 0)->append(data.bytes(), stop); },
              ThrowsMessage<Error>(HasSubstr("called off")));
  store_->put("file", bytes_of("again"));
  EXPECT_EQ(store_->get("file", 5), "again");
}

TEST_P(Conformance, TwoWritersOfOneKeyNeverMix) {
  const auto stale = store_->create("file", 0);
  stale->append(bytes_of("o"), {});
  store_->put("file", bytes_of("new"));
  stale->append(bytes_of("ld"), {});
  EXPECT_EQ(store_->get("file", 3), "new");
  stale->finish();
  EXPECT_THAT(store_->get("file", 3), testing::AnyOf("new", "old"));
  EXPECT_THROW(store_->get("file", 2), Error);
}

TEST_P(Conformance, OneOfAllWhoCreateExclusivelyWins) {
  const auto launch = disk_ ? std::launch::deferred : std::launch::async;
  std::vector<std::future<bool>> tries;
  for (const char* text : {"0", "1", "2", "3", "4", "5"}) {
    tries.push_back(std::async(
        launch, [this, text] { return store_->create_exclusively("office/x", bytes_of(text)); }));
  }
  std::string winners;
  for (std::size_t index = 0; index < tries.size(); ++index) {
    winners += tries[index].get() ? std::to_string(index) : "";
  }
  EXPECT_EQ(store_->get("office/x", 1), winners);
}

TEST_P(Conformance, ListsOneLevelSortedAndRemovesOnlyEmptyFolders) {
  for (const char* key : {"f/b", "f/a b+&=%é", "f/c/d", "f/c.e", "f.g"}) {
    store_->put(key, {});
  }
  store_->remove("f/");
  store_->remove("f.g/");
  store_->remove("missing");
  EXPECT_THAT(store_->list(""), ElementsAre("f", "f.g"));
  EXPECT_THAT(store_->list("f"), ElementsAre("a b+&=%é", "b", "c", "c.e"));
  EXPECT_THAT(store_->list("missing"), IsEmpty());
  EXPECT_EQ(store_->get("f/a b+&=%é", 0), "");

  store_->remove("f/c/d");
  store_->sync("f/c");
  store_->remove("f/c/");
  EXPECT_FALSE(store_->contains("f", "c"));
  EXPECT_THAT([&] { store_->open("f/c/d"); },
              ThrowsMessage<Error>(HasSubstr(store_->describe("f/c/d"))));
}

TEST_P(Conformance, ListsManyNames) {
  // S3 gives 1,000 at a time. The tests' own server gives fewer.
  const int count = std::getenv("BACKSTAY_TEST_FULL_PAGES") != nullptr ? 1005 : 25;
  std::vector<std::string> names;
  for (int number = 0; number < count; ++number) {
    store_->put("f/" + names.emplace_back(fmt::format("{:04}+", number)), {});
  }
  EXPECT_EQ(store_->list("f"), names);
}

TEST_P(Conformance, SavesPinsPrunesAndRestoresCheckpoints) {
  for (const std::int64_t step : {1, 2, 3}) {
    save_step(*store_, step);
  }
  set_pinned(*store_, id_of(1, 1), true);
  const Claim claim(*store_, id_of(1, 3));
  prune(*store_, save_step(*store_, 4), {1});

  EXPECT_EQ(store_->list("").size(), 3);
  ASSERT_THAT(committed_steps(*store_), ElementsAre(1, 3, 4));
  EXPECT_THAT(verify(*store_, id_of(1, 1)), IsEmpty());
  EXPECT_TRUE(restores(*store_, id_of(1, 4)));
}

TEST_P(Conformance, RepairsAPieceAndLeavesNoDraft) {
  MemoryStore donor;
  save_step(donor, 1);
  const CheckpointId id = save_step(*store_, 1).checkpoint;
  store_->put(piece_key(id, Rank(1)), bytes_of("damaged"));

  EXPECT_EQ(repair(*store_, false, id, {&donor}).size(), 1);
  EXPECT_TRUE(restores(*store_, id));
  EXPECT_EQ(store_->list(folder_of(id)), donor.list(folder_of(id)));
}

INSTANTIATE_TEST_SUITE_P(Stores, Conformance, testing::ValuesIn(kinds()),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace backstay::ckpt
