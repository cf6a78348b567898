#include "runtime/train/data/order.h"

#include <gmock/gmock.h>

#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>

namespace backstay::data {
namespace {

TEST(OrderTest, PermuteVisitsEveryIndexOnce) {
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

TEST(OrderTest, PermuteSendsAnIndexAnywhereAlike) {
  std::array<int, 10> hits = {};
  for (std::uint64_t key = 0; key < 10'000; ++key) {
    ++hits.at(permute(3, hits.size(), key));
  }
  EXPECT_THAT(hits, testing::Each(testing::AllOf(testing::Gt(850), testing::Lt(1150))));
}

TEST(OrderTest, PartsTakeTurnsInProportionFromTheFirstSample) {
  const std::vector<std::vector<std::int64_t>> blends = {
      {1}, {3, 7}, {1, 1, 1}, {1, 1000, 17, 17, 400}, std::vector<std::int64_t>(37, 5)};
  for (const auto& weights : blends) {
    const Interleaving interleaving(weights);
    const std::int64_t whole = std::reduce(weights.begin(), weights.end());
    const double slack = std::bit_width(weights.size() - 1) / 2.0 + 1e-9;
    std::vector<std::int64_t> taken(weights.size());
    for (std::int64_t sample = 0; sample < 2 * whole; ++sample) {
      const auto turn = interleaving.turn_of(sample);
      ASSERT_EQ(turn.sample, taken.at(turn.part)++);
      for (std::size_t part = 0; part < weights.size(); ++part) {
        ASSERT_NEAR(taken[part], (sample + 1.0) * weights[part] / whole, slack);
      }
      if (sample + 1 == whole) {
        EXPECT_EQ(taken, weights);
      }
    }
  }
}

TEST(OrderTest, AFarTurnNeedsNoneBeforeIt) {
  const Interleaving interleaving({300'000'000'000, 699'999'999'999, 1});
  constexpr std::int64_t kFar = 4'000'000'000'000'000'000;
  std::array<std::int64_t, 3> next = {1'200'000'000'000'000'000, 2'799'999'999'996'000'000,
                                      4'000'000};
  for (std::int64_t sample = kFar; sample < kFar + 100; ++sample) {
    const auto turn = interleaving.turn_of(sample);
    ASSERT_EQ(turn.sample, next.at(turn.part)++);
  }
}

}  // namespace
}  // namespace backstay::data
