#include <gmock/gmock.h>

#include <cmath>

#include "runtime/train/bad_numbers.h"
#include "tests/runtime/train/expect_records.h"

namespace backstay::train {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

void expect_rates(const std::string& flags, const std::vector<std::int64_t>& updates,
                  const std::vector<double>& wanted) {
  const TrainOptions options = parse_flags("--mock-data --lr 1 --min-lr 0.2 " + flags);
  std::vector<double> rates;
  rates.reserve(updates.size());
  for (const std::int64_t done : updates) {
    rates.push_back(learning_rate(options, options.lr.most, done));
  }
  EXPECT_THAT(rates, Pointwise(DoubleNear(1e-4), wanted)) << flags;
}

TEST(LearningRateTest, FollowsMegatronsSchedules) {
  const std::string run = "--train-iters 110 --lr-warmup-iters 10 --lr-decay-style ";
  expect_rates(run + "constant", {0, 5, 10, 500}, {0, 0.5, 1, 1});
  expect_rates(run + "linear --lr-warmup-init 0.5", {0, 5, 35, 110, 111},
               {0.5, 0.75, 0.8, 0.2, 0.2});
  expect_rates(run + "cosine", {35, 60, 110}, {0.8828, 0.6, 0.2});
  expect_rates(run + "cosine --lr-decay-iters 60 --max-steps 7", {35, 80}, {0.6, 0.2});
  expect_rates(run + "inverse-square-root", {40, 90}, {0.5, 0.3333});
  const std::string wsd = run + "WSD --lr-wsd-decay-iters 20 ";
  expect_rates(wsd, {90, 100, 110}, {1, 0.5314, 0.2});
  expect_rates(wsd + "--lr-wsd-decay-style linear", {95}, {0.8});
  expect_rates(wsd + "--lr-wsd-decay-style minus_sqrt", {95}, {0.6});
  expect_rates("--train-samples 800 --lr-warmup-fraction 0.1 --lr-decay-style linear", {5, 55},
               {0.5, 0.6});
  expect_rates("--train-tokens 102400 --lr-warmup-samples 160 --lr-decay-style linear", {5, 60},
               {0.25, 0.6});
}

TEST(LossScaleTest, HalvesAfterItsHysteresisAndDoublesAfterACleanWindow) {
  const LossScaling rule = {.initial = 16, .least = 4, .window = 3};
  LossScale scale;
  std::vector<double> values;
  for (const char step : std::string("x.x..x...xxxx")) {
    scale.advance(rule, step == 'x');
    values.push_back(scale.value(rule));
  }
  EXPECT_THAT(values, testing::ElementsAre(16, 16, 8, 8, 8, 4, 4, 4, 8, 8, 4, 4, 4));
  EXPECT_EQ(scale.skipped_updates, 7);
  EXPECT_TRUE(scale.is_spent(rule));
}

const std::string kNarrow =
    "--mock-data --num-layers 2 --hidden-size 32 --num-attention-heads 2 --ffn-hidden-size 32 "
    "--seq-length 16 ";

TEST(LossScaleTest, AnOverflowSkipsTheUpdateAndTheScheduleWaits) {
  const std::string flags = kNarrow + "--fp16 --lr-warmup-iters 100 --hysteresis 1 --max-steps 20";
  const auto records = run_local_job(parse_flags(flags, 2));
  const auto weights = [&](std::size_t step) {
    return records[step - 1].state.at("lm_head.weight");
  };
  const std::vector<float>& last = records.back().state.at("optimizer.loss_scale");
  const auto skipped = static_cast<std::size_t>(last[3]);
  ASSERT_THAT(skipped, testing::AllOf(testing::Gt(5), testing::Lt(18)));
  EXPECT_EQ(last[0], std::ldexp(1, 32 - skipped));
  EXPECT_THAT(records[4].state.at("optimizer.exp_avg.lm_head.weight"), testing::Each(0));
  // The first update that is made has a rate of 0.
  EXPECT_TRUE(weights(1) == weights(skipped + 1));
  EXPECT_FALSE(weights(1) == weights(20));
}

TEST(LossScaleTest, AnOverflowAtTheLeastScaleIsAFault) {
  const std::string flags = kNarrow + "--fp16 --min-loss-scale 2e9 --max-steps 9";
  EXPECT_THAT([&] { run_local_job(parse_flags(flags)); },
              testing::ThrowsMessage<BadNumbers>(testing::HasSubstr("not finite at step 4")));
}

TEST(PrecisionTest, Fp8AndBf16MomentsStayNearTheFullPrecisionRun) {
  const std::string flags = kNarrow + "--max-steps 3 --fp32 --init-method-std 0.1 ";
  const auto full = run_local_job(parse_flags(flags));
  for (const auto& [more, error] : {std::pair("--fp8-format e4m3", 0.25),
                                    {"--exp-avg-dtype bf16 --exp-avg-sq-dtype bf16", 0.01}}) {
    const auto rounded = run_local_job(parse_flags(flags + more));
    EXPECT_FALSE(rounded.back().gradients == full.back().gradients) << more;
    EXPECT_NEAR(rounded.back().loss, full.back().loss, error / 10) << more;
    expect_near(rounded.back().gradients, full.back().gradients, error);
  }
}

}  // namespace
}  // namespace backstay::train
