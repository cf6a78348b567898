#include <atomic>
#include <thread>

#include "tests/ckpt/fixtures.h"

namespace backstay::ckpt {
namespace {

TEST(SlotTable, AHoldKeepsItsStepWhetherItCameBeforeOrAfter) {
  SlotTable table{};
  table.hold(0, Step(1));
  table.publish(0, id_of(1, 1));
  table.publish(1, id_of(1, 2));
  table.hold(1, Step(2));
  EXPECT_FALSE(table.claim(0));
  EXPECT_FALSE(table.claim(1));

  table.release(0);
  EXPECT_TRUE(table.claim(0));
  EXPECT_EQ(table.contents(0), std::nullopt);
  EXPECT_EQ(table.find(id_of(1, 2)), 1);
}

TEST(SlotTable, AHoldThatWasSeenToTakeIsNeverOverwrittenByARacingWriter) {
  SlotTable table{};
  std::array<std::atomic<std::int64_t>, 2> written{};
  std::atomic<std::int64_t> newest = 0;
  const std::jthread writer([&](const std::stop_token& stop) {
    for (int slot = 0; !stop.stop_requested(); slot ^= 1) {
      if (table.claim(slot)) {
        written[slot] = newest + 1;
        table.publish(slot, id_of(1, newest + 1));
        ++newest;
      }
    }
  });
  for (int taken = 0; taken < 20'000;) {
    const CheckpointId id = id_of(1, newest);
    table.hold(0, id.step);
    if (const auto slot = table.find(id)) {
      ++taken;
      for (int look = 0; look < 50; ++look) {
        ASSERT_EQ(written[*slot], id.step.value);
      }
    }
    table.release(0);
  }
}

TEST(SlotSet, EvictsWhatALoadNeedsLeast) {
  SlotSet slots(Rank(0), 1, float_layout(1));
  slots.grow(4);
  for (int slot = 0; slot < 4; ++slot) {
    slots.table().publish(slot, id_of(1, 10 * (slot + 1)));
  }
  slots.table().hold(0, Step(10));
  for (const int expected : {3, 1, 2}) {
    const int slot = slots.evict_for(id_of(1, 35));
    EXPECT_EQ(slot, expected);
    slots.table().publish(slot, id_of(1, 34));
  }
}

}  // namespace
}  // namespace backstay::ckpt
