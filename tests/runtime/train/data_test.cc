#include "runtime/train/data.h"

#include <gmock/gmock.h>

#include <array>
#include <set>

#include "tests/runtime/train/local_job.h"
#include "tests/runtime/train/text_fixture.h"

namespace backstay::train {
namespace {

using DataTest = TextFixture;

TEST_F(DataTest, PermuteVisitsEveryIndexOnce) {
  for (const std::int64_t count : {1, 2, 3, 16, 17, 1000, 4097}) {
    std::set<std::int64_t> seen;
    for (std::int64_t index = 0; index < count; ++index) {
      seen.insert(permute(index, count, count));
    }
    EXPECT_EQ(std::ssize(seen), count);
    EXPECT_EQ(*seen.begin(), 0);
    EXPECT_EQ(*seen.rbegin(), count - 1);
  }
}

TEST_F(DataTest, PermuteSendsAnIndexAnywhereAlike) {
  std::array<int, 10> hits = {};
  for (std::uint64_t key = 0; key < 10'000; ++key) {
    ++hits.at(permute(3, hits.size(), key));
  }
  EXPECT_THAT(hits, testing::Each(testing::AllOf(testing::Gt(850), testing::Lt(1150))));
}

TEST_F(DataTest, EachEpochReadsEveryWindowInAFreshOrder) {
  // A token is its own offset, and the last byte is only ever a target.
  constexpr int kWindows = 50;
  std::string text;
  for (int byte = 0; byte <= 5 * kWindows; ++byte) {
    text += static_cast<char>(byte);
  }
  const std::string data = " --seq-length 5" + text_flag("counting", text);
  const auto order = [&](const std::string& flags, std::int64_t epoch, int ranks = 1) {
    const auto dataset = open_dataset(parse_flags(flags + data, ranks));
    std::vector<int> starts;
    for (int index = 0; index < kWindows; ++index) {
      std::array<std::int32_t, 5> tokens;
      std::array<std::int32_t, 5> targets;
      dataset->read(epoch * kWindows + index, tokens, targets);
      const int at = starts.emplace_back(tokens[0]);
      EXPECT_THAT(tokens, testing::ElementsAre(at, at + 1, at + 2, at + 3, at + 4));
      EXPECT_THAT(targets, testing::ElementsAre(at + 1, at + 2, at + 3, at + 4, at + 5));
      EXPECT_EQ(at % 5, 0);
    }
    EXPECT_EQ(std::set(starts.begin(), starts.end()).size(), kWindows);
    return starts;
  };
  EXPECT_EQ(order("--seed 1", 0), order("--seed 1", 0, 4));
  EXPECT_NE(order("--seed 1", 0), order("--seed 2", 0));
  EXPECT_NE(order("--seed 1", 0), order("--seed 1", 1));
  EXPECT_NE(order("--seed 1", 1), order("--seed 1", 1'000'000'000'000));
}

}  // namespace
}  // namespace backstay::train
