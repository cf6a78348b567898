#include <gmock/gmock.h>

#include "base/error.h"
#include "runtime/train/bad_numbers.h"
#include "tests/runtime/train/expect_records.h"

namespace backstay::train {
namespace {

// Large enough for several tiles and chunks, and odd in every dimension.
TrainOptions options_with(const std::string& flags, int ranks) {
  return parse_flags(
      "--mock-data --num-layers 2 --hidden-size 156 --num-attention-heads 6 --num-query-groups 3 "
      "--ffn-hidden-size 277 --vocab-size 1103 --seq-length 141 --global-batch-size 8 "
      "--max-steps 3 " +
          flags,
      ranks);
}

class TrainerTest : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Precisions, TrainerTest, testing::Values("--fp32", "--bf16"));

TEST_P(TrainerTest, TheNumberOfThreadsChangesNoBit) {
  const TrainOptions options = options_with(GetParam() + " --micro-batch-size 4", 1);
  const auto alone = run_local_job(options, {.threads = 1});
  expect_identical(run_local_job(options, {.threads = 2}), alone);
  expect_identical(run_local_job(options, {.threads = 7}), alone);
}

TEST_P(TrainerTest, SnapshotsAndResumingChangeNoBit) {
  const TrainOptions options = options_with(GetParam(), 4);
  expect_identical(run_local_job(options, {.replace_after = 1}),
                   run_local_job(options, {.in_place = true}));
}

TEST_P(TrainerTest, OneRankAgreesWithFourWithinRounding) {
  const auto one = run_local_job(options_with(GetParam(), 1));
  const auto four = run_local_job(options_with(GetParam() + " --micro-batch-size 1", 4));
  const double error = GetParam() == "--fp32" ? 1e-4 : 3e-2;
  for (std::size_t step = 0; step < one.size(); ++step) {
    EXPECT_NEAR(one[step].loss, four[step].loss, error / 10);
    expect_near(one[step].gradients, four[step].gradients, error);
    expect_near(one[step].state, four[step].state, error);
  }
}

TEST_P(TrainerTest, OptimizerReplicasAgreeWithOneCopyWithinRounding) {
  const std::string flags = GetParam() + " --global-batch-size 6 --max-steps 2 --seq-length 31";
  const auto one = run_local_job(options_with(flags, 6));
  const double error = GetParam() == "--fp32" ? 1e-4 : 3e-2;
  for (const char* replicas : {"2", "3", "6"}) {
    const auto twinned =
        run_local_job(options_with(flags + " --num-optimizer-replicas " + replicas, 6));
    EXPECT_NEAR(one.back().loss, twinned.back().loss, error / 10);
    expect_near(one.back().gradients, twinned.back().gradients, error);
    expect_near(one.back().state, twinned.back().state, error);
  }
}

TEST_P(TrainerTest, InitialWeightsDependOnTheSeedAndNotOnTheRanks) {
  const auto initial = [&](const std::string& flags, int ranks) {
    const TrainOptions options = options_with(GetParam() + " --lr 0 --max-steps 1" + flags, ranks);
    Tensors weights = run_local_job(options)[0].state;
    std::erase_if(weights, [](const auto& named) { return named.first.starts_with("optimizer."); });
    return weights;
  };
  const Tensors weights = initial("", 1);
  EXPECT_TRUE(weights == initial("", 4));
  EXPECT_FALSE(weights == initial(" --seed 9", 1));
  EXPECT_FALSE(weights.at("lm_head.weight") == weights.at("model.embed_tokens.weight"));
  EXPECT_THAT(weights.at("model.norm.weight"), testing::Each(1));
}

TEST_P(TrainerTest, RanksWithNothingButPaddingTakePart) {
  const std::string flags =
      GetParam() +
      " --num-layers 1 --hidden-size 2 --num-attention-heads 1 "
      "--num-query-groups 1 --ffn-hidden-size 1 --vocab-size 3 --seq-length 1";
  EXPECT_NEAR(run_local_job(options_with(flags, 4)).back().loss,
              run_local_job(options_with(flags, 1)).back().loss, 1e-4);
}

TEST_P(TrainerTest, DivergenceIsAnError) {
  EXPECT_THAT([&] { run_local_job(options_with(GetParam() + " --lr 1e30", 2)); },
              testing::ThrowsMessage<BadNumbers>(testing::HasSubstr("not finite at step")));
}

}  // namespace
}  // namespace backstay::train
