#include <fcntl.h>
#include <gmock/gmock.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include "base/error.h"
#include "ckpt/disk_queue.h"
#include "tests/ckpt/fixtures.h"

namespace backstay::ckpt {
namespace {

using testing::ElementsAre;

class StoreTest : public testing::TestWithParam<PosixStore::Access> {
 protected:
  ScratchStore store_{GetParam()};
};

TEST_P(StoreTest, ReadsBackAlignedAndUnalignedWritesWithProgressInOrder) {
  const Mapping data = Mapping::anonymous(37 * kMiB + kBlockBytes);
  fill_with_weights(data.bytes(), 1);
  const auto writer = store_.create("a/b/file", data.bytes().size());
  std::vector<std::size_t> progress;
  writer->append(data.bytes(), [&](std::size_t done) { progress.push_back(done); });
  writer->append(bytes_of("tail"), {});
  writer->finish();
  EXPECT_TRUE(std::ranges::is_sorted(progress));
  EXPECT_EQ(progress.back(), data.bytes().size());

  EXPECT_TRUE(read_file(store_.describe("a/b/file")) ==
              std::string(text_of(data.bytes())) + "tail");
  const Mapping copy = Mapping::anonymous(data.bytes().size());
  const auto reader = store_.open("a/b/file");
  reader->read(0, copy.bytes(), {});
  EXPECT_TRUE(std::ranges::equal(copy.bytes(), data.bytes()));
  reader->read(reader->size() - 3, copy.bytes().first(3), {});
  EXPECT_EQ(text_of(copy.bytes().first(3)), "ail");
  EXPECT_THROW(reader->read(kMiB, copy.bytes(), {}), Error);
}

TEST_P(StoreTest, AStaleWriterCannotTouchTheFileThatReplacedItsOwn) {
  const auto stale = store_.create("file", 0);
  store_.put("file", bytes_of("new"));
  stale->append(bytes_of("old"), {});
  stale->finish();
  EXPECT_EQ(store_.get("file", 3), "new");
  EXPECT_THROW(store_.get("file", 2), Error);
}

TEST_P(StoreTest, OnlyTheFirstExclusiveCreationWinsAndIsPrivate) {
  EXPECT_TRUE(store_.create_exclusively("office/x", bytes_of("1")));
  EXPECT_FALSE(store_.create_exclusively("office/x", bytes_of("2")));
  EXPECT_EQ(store_.get("office/x", 1), "1");
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(store_.describe("office/x")).permissions(),
            perms::owner_read | perms::owner_write);
}

TEST_P(StoreTest, ListsSortedAndRemovesOnlyEmptyFolders) {
  store_.put("f/b", {});
  store_.put("f/a", {});
  store_.remove("f/");
  store_.remove("missing");
  EXPECT_THAT(store_.list("f"), ElementsAre("a", "b"));
  EXPECT_THAT(store_.list("missing"), ElementsAre());
}

INSTANTIATE_TEST_SUITE_P(Posix, StoreTest,
                         testing::Values(PosixStore::Access::direct,
                                         PosixStore::Access::sequential));

TEST(DirectStore, LeavesNothingInThePageCache) {
  ScratchStore store;
  const Mapping data = Mapping::anonymous(4 * kMiB);
  store.put("file", data.bytes());
  const Fd file = open_file(store.describe("file"), O_RDONLY);
  struct statfs kind {};
  if (fstatfs(file.get(), &kind) != 0 || kind.f_type == TMPFS_MAGIC ||
      fcntl(file.get(), F_SETFL, O_DIRECT) != 0) {
    GTEST_SKIP() << "the scratch folder's file system has no O_DIRECT";
  }
  const Mapping view = Mapping::read_only(file, "file");
  std::vector<unsigned char> cached(view.bytes().size() / kBlockBytes);
  ASSERT_EQ(mincore(view.bytes().data(), view.bytes().size(), cached.data()), 0);
  EXPECT_THAT(cached, testing::Each(0));
}

TEST(DiskQueue, ReportsAFullDiskThroughIoUring) {
  DiskQueue queue(true);
  if (!queue.uses_io_uring()) {
    GTEST_SKIP() << "io_uring is not allowed here";
  }
  const Mapping data = Mapping::anonymous(40 * kMiB);
  const Fd full = open_file("/dev/full", O_WRONLY);
  EXPECT_THAT(
      [&] { queue.transfer(DiskQueue::Direction::write, full, 0, data.bytes(), {}, "it"); },
      testing::ThrowsMessage<Error>(testing::StrEq("cannot write it: No space left on device")));
}

}  // namespace
}  // namespace backstay::ckpt
