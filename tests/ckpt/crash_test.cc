#include <gmock/gmock.h>

#include "base/error.h"
#include "ckpt/names.h"
#include "ckpt/repair.h"
#include "ckpt/verify.h"
#include "tests/ckpt/memory_store.h"
#include "tests/ckpt/saves.h"
#include "tests/ckpt/simulated_disk.h"

namespace backstay::ckpt {
namespace {

using Access = PosixStore::Access;
using Loss = SimulatedDisk::Loss;
using testing::ElementsAre;

constexpr std::array kLosses = {Loss::none, Loss::all, Loss::some, Loss::some, Loss::some};

// A job that keeps one checkpoint, on a simulated disk, as the local or the persistent tier.
class CrashTest : public testing::TestWithParam<Access> {
 protected:
  struct Run {
    explicit Run(Access access)
        : compression(access == Access::direct ? Compression::none : Compression::zstd),
          store(access) {}

    // The same step is tried again after a failure, as a job's last step is.
    void save(std::int64_t step) {
      const ManifestHead head = save_step(store, step, compression);
      promised = step;
      if (const std::string problem = prune(store, head, {1}).problem; !problem.empty()) {
        throw Error("{}", problem);
      }
    }

    Compression compression;
    ScratchStore store;
    SimulatedDisk disk{store.describe("")};
    std::int64_t promised = 0;
  };

  // Every checkpoint that looks committed restores, the promised one or a newer is among them, and
  // the next save clears all that is left over.
  void check_aftermath(const Run& run, Loss loss) {
    ScratchStore found(GetParam());
    run.disk.cut_power(found.describe(""), loss, random_);
    const std::vector<std::int64_t> steps = committed_steps(found);
    ASSERT_GE(steps.empty() ? 0 : steps.back(), run.promised);
    for (const std::int64_t step : steps) {
      ASSERT_TRUE(restores(found, id_of(1, step))) << "step " << step;
    }
    for (const Entry& entry : list_checkpoints(found)) {
      torn_manifests_ += !entry.head && found.contains(folder_of(entry.id), kManifestName) ? 1 : 0;
      // Only a power cut can leave what looks like damage, and never in what was committed.
      ASSERT_TRUE(entry.damage.empty() || (loss == Loss::some && !entry.has_receipt))
          << entry.damage;
    }
    prune(found, save_step(found, 99), {1});
    ASSERT_THAT(found.list(""), ElementsAre(folder_of(id_of(1, 99))));
  }

  std::mt19937 random_{1};
  int torn_manifests_ = 0;
};

TEST_P(CrashTest, AKillOrAPowerCutAtEveryCallOfSaveCommitAndPruneLeavesAWholeCheckpoint) {
  Run run(GetParam());
  std::map<std::string, int> calls;
  run.disk.before_call = [&](std::string_view call) {
    SCOPED_TRACE(fmt::format("seed 1, before {} {}", call, ++calls[std::string(call)]));
    for (const Loss loss : kLosses) {
      check_aftermath(run, loss);
    }
    return 0;
  };
  run.save(10);
  run.save(20);
  run.disk.before_call = nullptr;
  check_aftermath(run, Loss::all);

  EXPECT_EQ(calls.size(), 7);
  EXPECT_GT(torn_manifests_, 0);
}

TEST_P(CrashTest, AFailureOrAFullDiskAtEveryCallLosesNothingAndBlocksNoLaterSave) {
  int failed_saves = 0;
  for (const bool stays_full : {false, true}) {
    // Until the save is over before its bad call comes.
    for (int first_bad = 0, calls = 0; first_bad <= calls; ++first_bad) {
      SCOPED_TRACE(fmt::format("seed 1, call {}, stays full: {}", first_bad, stays_full));
      Run run(GetParam());
      run.save(10);
      calls = 0;
      run.disk.before_call = [&](std::string_view call) {
        const bool needs_room = call == "write" || call == "create" || call == "mkdir";
        const int number = calls++;
        if (stays_full) {
          return number >= first_bad && needs_room ? ENOSPC : 0;
        }
        return number == first_bad ? EIO : 0;
      };
      try {
        run.save(20);
      } catch (const Error&) {
        ++failed_saves;
      }
      run.disk.before_call = nullptr;
      check_aftermath(run, Loss::all);
      check_aftermath(run, Loss::none);
      run.save(20);
      check_aftermath(run, Loss::all);
    }
  }
  EXPECT_GT(failed_saves, 40);
}

// Each copy of the piece has a chunk that the other lacks. This disk refuses to rename.
TEST_P(CrashTest, AKillAPowerCutOrAFailureAtEveryCallOfARepairLosesNoChunk) {
  const CheckpointId id = id_of(1, 10);
  const std::string key = piece_key(id, Rank(0));
  const bool is_local = GetParam() == Access::direct;
  MemoryStore donor;
  save_step(donor, 10, Compression::none);
  donor.files[key][9000] ^= 1;
  int failures = 0;
  for (int bad = 0, calls = 0; bad <= calls; ++bad) {
    SCOPED_TRACE(fmt::format("seed 1, call {}", bad));
    Run run(GetParam());
    run.save(10);
    std::string bytes = run.store.get(key, kMiB);
    bytes[10] ^= 1;
    run.store.put(key, bytes_of(bytes));
    const auto check_repairable = [&](Loss loss) {
      ScratchStore found(GetParam());
      run.disk.cut_power(found.describe(""), loss, random_);
      repair(found, is_local, id, {&donor});
      EXPECT_TRUE(restores(found, id));
    };
    calls = 0;
    run.disk.before_call = [&](std::string_view) {
      if (calls++ != bad) {
        return 0;
      }
      std::ranges::for_each(kLosses, check_repairable);
      return EIO;
    };
    failures += problem_of([&] { repair(run.store, is_local, id, {&donor}); }) ? 1 : 0;
    run.disk.before_call = nullptr;
    check_repairable(Loss::none);
  }
  EXPECT_GT(failures, 10);
}

INSTANTIATE_TEST_SUITE_P(Tiers, CrashTest, testing::Values(Access::direct, Access::sequential));

TEST(FullDisk, LeavesNoEmptyRecordInTheWayOfTheNextTry) {
  ScratchStore store;
  SimulatedDisk disk(store.describe(""));
  disk.before_call = [](std::string_view call) { return call == "write" ? ENOSPC : 0; };
  EXPECT_THROW(store.create_exclusively("record", bytes_of("1")), Error);
  disk.before_call = nullptr;
  EXPECT_TRUE(store.create_exclusively("record", bytes_of("2")));
}

}  // namespace
}  // namespace backstay::ckpt
