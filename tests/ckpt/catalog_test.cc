#include "ckpt/catalog.h"

#include <gmock/gmock.h>

#include "tests/ckpt/fixtures.h"

namespace backstay::ckpt {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// Generation 2 started from step 20 of generation 1, and abandoned its later steps.
const Lineage kLine = Lineage{Generation(1)}.branch(Generation(2), id_of(1, 20));

Entry committed(std::int64_t generation, std::int64_t step) {
  return {id_of(generation, step), ManifestHead{id_of(generation, step), kLine}};
}

TEST(Lineage, HasOnlyWhatLedToIt) {
  EXPECT_TRUE(kLine.contains(id_of(1, 20)));
  EXPECT_FALSE(kLine.contains(id_of(1, 21)));
  EXPECT_TRUE(kLine.contains(id_of(2, 21)));

  const Lineage fallen_back = kLine.branch(Generation(3), id_of(1, 10));
  EXPECT_TRUE(fallen_back.contains(id_of(1, 10)));
  EXPECT_FALSE(fallen_back.contains(id_of(1, 20)));
  EXPECT_FALSE(fallen_back.contains(id_of(2, 21)));
  EXPECT_FALSE(kLine.branch(Generation(3), std::nullopt).contains(id_of(1, 10)));
}

TEST(Retention, CountsOnlyGoodCheckpointsOnTheLine) {
  const std::vector<Entry> entries{committed(1, 10), committed(1, 20),
                                   committed(1, 40), {id_of(2, 25), std::nullopt, "damaged"},
                                   committed(2, 30), committed(2, 50)};
  EXPECT_THAT(choose_pruned(entries, *entries[4].head, {2}), ElementsAre(id_of(1, 10)));
  EXPECT_THAT(choose_pruned(entries, *entries[4].head, {4}), IsEmpty());
  EXPECT_THAT(choose_pruned(entries, *entries[5].head, {1, {id_of(1, 20)}}),
              ElementsAre(id_of(1, 10), id_of(1, 40), id_of(2, 25), id_of(2, 30)));
}

TEST(Retention, RemovesOlderLeftoversButNoSaveThatMayBeUnderWay) {
  const std::vector<Entry> entries{{id_of(1, 90)}, committed(2, 30), {id_of(2, 40)}};
  EXPECT_THAT(choose_pruned(entries, *entries[1].head, {3}), ElementsAre(id_of(1, 90)));
}

}  // namespace
}  // namespace backstay::ckpt
