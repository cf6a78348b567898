#include "runtime/agent/pipeline.h"

#include <gmock/gmock.h>

#include "ckpt/wire.h"
#include "tests/ckpt/fixtures.h"

namespace backstay::agent {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Pipeline, ALocalSaveThatIsRepeatedCountsOnlyIfTheDiskHasThePiecesAskedFor) {
  constexpr ckpt::CheckpointId kId = ckpt::id_of(1, 5);
  ckpt::ScratchStore store;
  LocalDisk disk(store.describe("local"), 0, std::nullopt, "job", Sabotage());
  NodeMemory memory;
  Pipeline pipeline(memory, &disk, store, ckpt::Secret(ckpt::Secret::generate()), {});
  const auto save_as = [&](Rank piece, std::int64_t pieces) {
    memory.clear();
    memory.provide({{ckpt::float_layout(1), piece}}, pieces, 2);
    ckpt::publish(*memory.own().at(0), 0, kId);
    proto::Copy order;
    order.set_tier(proto::LOCAL);
    *order.mutable_head() = ckpt::to_proto(ckpt::ManifestHead{kId, {kId.generation}, pieces});
    proto::Fetch& fetch = *order.add_fetches();
    fetch.set_rank(piece.value);
    fetch.add_sources()->set_tier(proto::MEMORY);
    return pipeline.copy(order, {}).error();
  };
  ASSERT_EQ(save_as(Rank(1), 2), "");

  EXPECT_EQ(save_as(Rank(1), 2), "");
  EXPECT_THAT(save_as(Rank(0), 2), HasSubstr("other pieces"));
  EXPECT_THAT(save_as(Rank(1), 3), HasSubstr("other pieces"));
  EXPECT_THAT(ckpt::read_manifest_head(disk.store(), kId).ranks_here, ElementsAre(Rank(1)));
}

}  // namespace
}  // namespace backstay::agent
