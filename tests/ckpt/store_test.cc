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

TEST(PosixStore, AStaleWriterCannotTouchTheFileThatReplacedItsOwn) {
  ScratchStore store;
  const auto stale = store.create("file", 0);
  store.put("file", bytes_of("new"));
  stale->append(bytes_of("old"), {});
  stale->finish();
  EXPECT_EQ(store.get("file", 3), "new");
}

TEST(PosixStore, AnExclusiveFileIsPrivate) {
  ScratchStore store;
  store.create_exclusively("office/x", bytes_of("1"));
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(store.describe("office/x")).permissions(),
            perms::owner_read | perms::owner_write);
}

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
