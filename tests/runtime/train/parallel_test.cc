#include <gmock/gmock.h>

#include <set>

#include "runtime/train/footprint.h"
#include "runtime/train/parameters.h"
#include "tests/runtime/train/expect_records.h"

namespace backstay::train {
namespace {

using testing::ElementsAre;

// The vocabulary leaves the last of four ranks nothing but padding.
const std::string kShape =
    " --mock-data --num-layers 4 --hidden-size 40 --num-attention-heads 8 --num-query-groups 4 "
    "--kv-channels 6 --ffn-hidden-size 44 --vocab-size 45 --make-vocab-size-divisible-by 8 "
    "--seq-length 12 --global-batch-size 16 --micro-batch-size 2 --max-steps 2 "
    "--init-method-std 0.1 --adam-eps 1e-4 --eval-iters 2 --fp32 ";

const std::map<std::string, std::string> kModels = {
    {"llama", "--model tiny"},
    {"gpt", "--model tiny-gpt"},
    {"gemma", "--model tiny-gemma --num-query-groups 1"},
    {"moe", "--model tiny-moe --moe-aux-loss-coeff 0.3"},
    {"gated_gpt",
     "--model tiny-gpt --num-experts 4 --static-gate --moe-router-topk 1 --moe-layer-freq 2 "
     "--moe-aux-loss-coeff 0.3 --moe-expert-capacity-factor 1"},
};

// "t2 p2" for tensor 2 and pipeline 2.
std::string flags_for(const std::string& model, const std::string& layout) {
  const std::map<char, std::string> names = {
      {'t', "tensor-model-parallel-size"},           {'p', "pipeline-model-parallel-size"},
      {'v', "num-virtual-stages-per-pipeline-rank"}, {'f', "decoder-first-pipeline-num-layers"},
      {'l', "decoder-last-pipeline-num-layers"},     {'c', "context-parallel-size"},
      {'e', "expert-model-parallel-size"},           {'r', "num-optimizer-replicas"}};
  std::string flags = kShape + kModels.at(model);
  for (std::size_t at = 0; at < layout.size(); at += 2) {
    flags += " --" + names.at(layout[at]) + " " + layout[at + 1];
  }
  return flags + " ";
}

struct Case {
  std::string model;
  std::string layout;
  int ranks = 1;
};

std::string name_of(const testing::TestParamInfo<Case>& info) {
  return info.param.model + "_" + info.param.layout + "_on" + std::to_string(info.param.ranks);
}

class LayoutTest : public testing::TestWithParam<Case> {};
INSTANTIATE_TEST_SUITE_P(
    Layouts, LayoutTest,
    testing::Values(Case{"llama", "t4", 4}, Case{"gpt", "t2", 2}, Case{"llama", "p4", 4},
                    Case{"gpt", "p2v2", 2}, Case{"gpt", "p3f2", 3}, Case{"gemma", "p3l2", 3},
                    Case{"llama", "p2f1v3", 2}, Case{"llama", "c2", 2}, Case{"gemma", "c4", 4},
                    Case{"gpt", "c2r2", 2}, Case{"moe", "e4", 4}, Case{"moe", "e2r2", 8},
                    Case{"moe", "t2", 2}, Case{"gated_gpt", "c2e2", 2}, Case{"gated_gpt", "p4", 4},
                    Case{"gpt", "t4p2", 16}, Case{"gemma", "p2v2c2r2", 8},
                    Case{"llama", "t2p2v2c2r4", 16}, Case{"gated_gpt", "t2p2v2c2e2r2", 16}),
    name_of);

TEST_P(LayoutTest, AgreesWithOneRankWithinRounding) {
  const auto& [model, layout, ranks] = GetParam();
  const auto one = run_local_job(parse_flags(flags_for(model, "")));
  const auto split = run_local_job(parse_flags(flags_for(model, layout), ranks));
  for (std::size_t step = 0; step < one.size(); ++step) {
    EXPECT_NEAR(one[step].loss, split[step].loss, 1e-5);
    expect_near(one[step].gradients, split[step].gradients, 1e-4);
    expect_near(one[step].state, split[step].state, 1e-3);
  }
  EXPECT_GT(one.back().validation_loss, 0);
  EXPECT_NEAR(one.back().validation_loss, split.back().validation_loss, 1e-5);
}

class SameBitsTest : public testing::TestWithParam<Case> {};
INSTANTIATE_TEST_SUITE_P(Layouts, SameBitsTest,
                         testing::Values(Case{"gpt", "", 1}, Case{"gpt", "t2p2v2", 4},
                                         Case{"moe", "c2e2r2", 4}, Case{"gated_gpt", "p2", 4}),
                         name_of);

TEST_P(SameBitsTest, OverlapRecomputationOffloadAndLaggingStreamsChangeNoBit) {
  const auto& [model, layout, ranks] = GetParam();
  const std::string flags = flags_for(model, layout) +
                            "--fp32=false --fp16 --initial-loss-scale 4194304 --hysteresis 1 "
                            "--exp-avg-dtype bf16 --exp-avg-sq-dtype bf16 --max-steps 5 ";
  const auto wanted = run_local_job(parse_flags(flags, ranks));
  const auto expect_same = [&, ranks = ranks](const std::string& more,
                                              const Conditions& conditions) {
    SCOPED_TRACE(more + " on " + conditions.device);
    const auto found = run_local_job(parse_flags(flags + more, ranks), conditions);
    expect_identical(found, wanted);
    EXPECT_EQ(found.back().validation_loss, wanted.back().validation_loss);
  };
  expect_same("--overlap-grad-reduce --eval-interval 1", {.replace_after = 2});
  expect_same("--enable-comm-overlap --recompute-granularity full", {.in_place = true});
  expect_same("--recompute-granularity full --recompute-method block --recompute-num-layers 1",
              {.replace_after = 3, .device = "lagging1"});
  expect_same("--optimizer-cpu-offload", {.replace_after = 2, .device = "lagging2"});
}

TEST(ParallelLayoutTest, RanksAreInMegatronsOrder) {
  const ParallelLayout layout = {
      .ranks = 32, .tensor = 2, .pipeline = 2, .context = 2, .expert = 4};
  const auto members = [&](Circle circle) {
    std::vector<int> values;
    for (const Rank member : layout.members(circle, Rank(13))) {
      values.push_back(member.value);
    }
    return values;
  };
  EXPECT_THAT(members(Circle::tensor), ElementsAre(12, 13));
  EXPECT_THAT(members(Circle::context), ElementsAre(13, 15));
  EXPECT_THAT(members(Circle::pipeline), ElementsAre(13, 29));
  EXPECT_THAT(members(Circle::dispatch), ElementsAre(9, 11, 13, 15));
  EXPECT_THAT(members(Circle::expert), ElementsAre(5, 13));
}

TEST(ParallelLayoutTest, OnlyRanksWithTheSameExpertsShareAPiece) {
  const ParallelLayout layout = {.ranks = 16, .pipeline = 2, .expert = 4, .replicas = 2};
  std::map<Rank, std::set<std::pair<std::int64_t, std::int64_t>>> parts;
  for (Rank rank; rank.value < layout.ranks; rank = rank + 1) {
    parts[layout.piece_of(rank)].emplace(layout.seat_of(rank).stage, layout.seat_of(rank).expert);
  }
  EXPECT_EQ(parts.size(), 8);
  EXPECT_EQ(parts.rbegin()->first, Rank(7));
  EXPECT_THAT(parts, testing::Each(testing::Pair(testing::_, testing::SizeIs(1))));
}

TEST(ParametersTest, TheClosedFormCountsEveryTensor) {
  for (const auto& [model, flags] : kModels) {
    const Architecture shape = parse_flags(flags_for(model, "")).architecture;
    std::int64_t count = 0;
    for (const ckpt::LogicalTensor& tensor : tensors_of(shape)) {
      count += ckpt::element_count(tensor.shape);
    }
    EXPECT_EQ(parameter_count(shape), count) << model;
  }
}

}  // namespace
}  // namespace backstay::train
