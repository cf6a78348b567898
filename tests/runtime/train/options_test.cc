#include <gmock/gmock.h>
#include <sys/stat.h>

#include "base/error.h"
#include "runtime/train/footprint.h"
#include "tests/runtime/train/local_job.h"
#include "tests/runtime/train/text_fixture.h"

namespace backstay::train {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using OptionsTest = TextFixture;

void expect_refused(const std::string& flags, const std::string& cause, int ranks = 1) {
  EXPECT_THAT([&] { parse_flags(flags, ranks); }, ThrowsMessage<InputError>(HasSubstr(cause)))
      << flags;
}

TEST_F(OptionsTest, ShapeFlagsOverrideThePresetWhereverTheyStand) {
  const TrainOptions options =
      parse_flags("--num-layers 2 --model small --seq-length 64 --mock-data");
  EXPECT_EQ(options.architecture.layers, 2);
  EXPECT_EQ(options.architecture.hidden, 768);
  EXPECT_EQ(options.architecture.query_groups, 12);
  EXPECT_EQ(tokens_per_step(options), 2 * 64);
  EXPECT_EQ(parse_flags("--mock-data --group-query-attention").architecture.query_groups, 1);
  EXPECT_EQ(parse_flags("--mock-data --train-iters 7").max_steps, 7);
}

TEST_F(OptionsTest, DescribesThePresets) {
  EXPECT_EQ(describe(parse_flags("--mock-data")),
            "tiny Llama, 4 layers, 3.3M parameters, bf16, 8 x 128 tokens a step, on mock data");
  EXPECT_THAT(describe(parse_flags("--mock-data --model small --fp32")),
              HasSubstr("134.1M parameters, f32"));
}

TEST_F(OptionsTest, TheDefaultMicroBatchDividesARanksSamples) {
  EXPECT_EQ(parse_flags("--mock-data", 4).micro_batch, 2);
  EXPECT_EQ(parse_flags("--mock-data --global-batch-size 90", 2).micro_batch, 15);
  EXPECT_EQ(parse_flags("--mock-data --seq-length 4096").micro_batch, 1);
  const std::string odd = "--mock-data --global-batch-size 6 --tensor-model-parallel-size 2 ";
  EXPECT_EQ(parse_flags(odd + "--seq-length 601", 2).micro_batch, 2);
}

TEST_F(OptionsTest, RefusesBadFlagsByName) {
  const std::pair<const char*, const char*> cases[] = {
      {"--model huge", "no preset 'huge'"},
      {"--hidden-size 250", "--hidden-size 250 is not divisible"},
      {"--hidden-size 12", "RoPE needs an even size"},
      {"--num-query-groups 3", "--num-query-groups 3"},
      {"--micro-batch-size 3", "--micro-batch-size 3"},
      {"--num-layers 0", "--num-layers"},
      {"--seq-length -4", "--seq-length"},
      {"--max-steps 0", "--max-steps"},
      {"--vocab-size 99999999999999999999", "--vocab-size"},
      {"--lr nan", "--lr"},
      {"--lr fast", "not a number"},
      {"--weight-decay -1", "--weight-decay"},
      {"--adam-beta2 1", "--adam-beta2"},
      {"--adam-eps 0", "--adam-eps"},
      {"--clip-grad inf", "--clip-grad"},
      {"--bf16 --fp32", "exclude each other"},
      {"--fp16 --bf16", "exclude each other"},
      {"--num-layers 2.5", "not a whole number"},
      {"--normalization BatchNorm", "choose RMSNorm or LayerNorm"},
      {"--fp8-recipe delayed", "choose blockwise"},
      {"--exp-avg-dtype bf16", "must be the same"},
      {"--max-position-embeddings 64", "the model has no shape"},
      {"--model gpt2 --seq-length 9 --max-position-embeddings 8", "above --max-position"},
      {"--num-experts 2 --moe-router-topk 3", "above --num-experts"},
      {"--train-samples 100 --lr-warmup-iters 2", "use one unit"},
      {"--train-tokens 100", "less than one step"},
      {"--lr-warmup-fraction 0.1 --lr-warmup-iters 2", "exclude each other"},
      {"--lr-decay-style WSD", "needs --lr-wsd-decay-iters"},
      {"--min-lr 1", "above --lr"},
      {"--device abacus", "--device"},
      {"--data-path text", "exclude each other"},
      {"--hidden-size 1048576 --ffn-hidden-size 1048576 --num-layers 16384", "does not fit"},
      {"--seq-length 16777216 --global-batch-size 16777216", "does not fit"},
  };
  for (const auto& [flags, cause] : cases) {
    expect_refused(std::string("--mock-data ") + flags, cause);
  }
  expect_refused("--mock-data", "not divisible by 3 ranks", 3);
  expect_refused("--mock-data --model small", "not divisible by 4 ranks", 4);
}

TEST_F(OptionsTest, ThePresetsHaveThePublishedSizes) {
  for (const auto& [model, count] : {std::pair("gpt2", 124'439'808.0),
                                     {"2B", 2'506'172'416},
                                     {"8B", 8'030'261'248},
                                     {"70B", 70'553'706'496},
                                     {"405B", 405'853'388'800}}) {
    const TrainOptions options = parse_flags(std::string("--dry-run --model ") + model);
    EXPECT_EQ(parameter_count(options.architecture), count) << model;
  }
}

TEST_F(OptionsTest, APresetsLayoutStandsWhereTheRanksAllowIt) {
  const auto layout = [](const std::string& flags, int ranks) {
    return describe(parse_flags("--dry-run --model " + flags, ranks).layout);
  };
  EXPECT_EQ(layout("405B", 288), "tensor 8 x pipeline 18 x data 2, 7 virtual stages");
  EXPECT_EQ(layout("36M", 8), "tensor 2 x pipeline 2 x context 2 x data 1, 3 virtual stages");
  EXPECT_EQ(layout("36M", 6), "data 6");
  EXPECT_EQ(parse_flags("--dry-run --model 405B", 288).global_batch, 288);
  expect_refused("--dry-run --model 70B --num-layers-per-virtual-pipeline-stage 3",
                 "work: no virtual or uneven stages", 32);
  EXPECT_EQ(layout("36M --tensor-model-parallel-size 4", 8), "tensor 4 x data 2");
}

TEST_F(OptionsTest, AMegatronCommandLineGetsMegatronsDefaults) {
  const std::string flags =
      "--mock-data --num-layers 2 --hidden-size 96 --num-attention-heads 2 --seq-length 8 "
      "--max-position-embeddings 16 --micro-batch-size 3 --train-samples 20 ";
  const TrainOptions gpt = parse_flags(flags, 2);
  EXPECT_THAT(describe(gpt), testing::StartsWith("GPT, 2 layers"));
  EXPECT_EQ(gpt.architecture.ffn, 384);
  EXPECT_EQ(gpt.architecture.hidden_dropout, 0.1);
  EXPECT_EQ(gpt.lr.decay, Decay::linear);
  EXPECT_EQ(gpt.global_batch, 6);
  EXPECT_EQ(gpt.max_steps, 3);
  const Architecture gated =
      parse_flags(flags + "--swiglu --add-bias-linear --disable-bias-linear").architecture;
  EXPECT_EQ(gated.ffn, 256);
  EXPECT_FALSE(gated.bias);
}

TEST_F(OptionsTest, AnImpossibleLayoutIsRefusedWithTheNearestThatWork) {
  expect_refused("--mock-data --tensor-model-parallel-size 8",
                 "heads 4 is not divisible by --tensor-model-parallel-size 8. The nearest that "
                 "work: --tensor-model-parallel-size 4, or",
                 8);
  expect_refused("--mock-data --pipeline-model-parallel-size 3",
                 "does not divide 4 ranks. The nearest that work: --pipeline-model-parallel-size 4",
                 4);
  expect_refused("--mock-data --expert-model-parallel-size 2", "needs --num-experts", 2);
  expect_refused(
      "--mock-data --model tiny-moe --expert-model-parallel-size 4 --num-optimizer-replicas 2",
      "work: --expert-model-parallel-size 2", 4);
  expect_refused(
      "--mock-data --pipeline-model-parallel-size 2 --decoder-last-pipeline-num-layers 4",
      "leave 0 of --num-layers 4", 2);
}

TEST_F(OptionsTest, AJobResizesByWholeDataParallelGroups) {
  const TrainOptions options = parse_flags("--mock-data --tensor-model-parallel-size 2", 8);
  EXPECT_EQ(describe(resized(options, 4).layout), "tensor 2 x data 2");
  EXPECT_EQ(resized(options, 4).micro_batch, 4);
  EXPECT_FALSE(can_resize(options, 5));
  EXPECT_FALSE(can_resize(options, 6));
}

TEST_F(OptionsTest, ARecipeNamesTheArchitectureAndAPlainLlamasIsShort) {
  EXPECT_EQ(identity(parse_flags("--mock-data")).size(), 10);
  EXPECT_EQ(settings(parse_flags("--mock-data")).size(), 11);
  for (const char* model : {"tiny", "tiny-gpt", "tiny-gemma", "tiny-moe", "8B"}) {
    const TrainOptions options = parse_flags(std::string("--dry-run --model ") + model);
    FlagValues recipe = identity(options);
    recipe.merge(settings(options));
    EXPECT_EQ(flags_for(architecture_in(recipe)), flags_for(options.architecture)) << model;
  }
}

TEST_F(OptionsTest, RefusesBadDataByCause) {
  ASSERT_EQ(mkfifo((folder + "/pipe").c_str(), 0600), 0);
  expect_refused("--seed 1", "--data-path FILE or --mock-data");
  expect_refused("--data-path " + folder + "/absent", "No such file");
  expect_refused("--data-path " + folder, "is a folder");
  expect_refused("--data-path " + folder + "/pipe", "not a regular file");
  expect_refused(text_flag("packed", "\x1f\x8b" + std::string(200, 'x')), "is compressed");
  expect_refused(text_flag("empty", ""), "is empty");
  expect_refused(text_flag("short", std::string(128, 'a')), "too short");
  expect_refused("--seq-length 2 --vocab-size 100" + text_flag("wide", "abcd"), "100 at offset 3");
  expect_refused("--eval-iters 1" + text_flag("unsplit", std::string(999, 'a')), "--split");
  EXPECT_NO_THROW(parse_flags(text_flag("enough", std::string(129, 'a'))));
}

TEST_F(OptionsTest, ARanksArgumentsKeepEveryValueAndAnyPath) {
  const TrainOptions options =
      parse_flags("--fp32 --lr 0.1234567890123 --seed 8999999999999999 --seq-length 3" +
                      text_flag("caf\xe9-\xc3\xa9", "some text"),
                  2);
  const TrainOptions copy = from_arguments(to_arguments(options));
  EXPECT_EQ(copy.data.paths, options.data.paths);
  EXPECT_EQ(copy.layout.ranks, 2);
  EXPECT_EQ(copy.micro_batch, 4);
  EXPECT_EQ(identity(copy), identity(options));
  EXPECT_EQ(settings(copy), settings(options));
  EXPECT_THROW(from_arguments({}), InputError);
}

TEST_F(OptionsTest, IdentityFollowsTheDataAndShapeButNotThePathOrSettings) {
  const std::string text(200, 'a');
  const std::string data = text_flag("one", text);
  const TrainOptions base = parse_flags(data);
  const TrainOptions moved =
      parse_flags("--bf16 --max-steps 9 --micro-batch-size 1" + text_flag("two", text), 2);
  EXPECT_EQ(identity(moved), identity(base));
  EXPECT_EQ(settings(moved), settings(base));
  for (const std::string& flags : {"--lr 0.5" + data, "--fp32" + data}) {
    EXPECT_EQ(identity(parse_flags(flags)), identity(base));
    EXPECT_NE(settings(parse_flags(flags)), settings(base));
  }
  for (const std::string& flags : {"--seed 5" + data, "--num-layers 3" + data,
                                   text_flag("three", std::string(199, 'a') + "b")}) {
    EXPECT_NE(identity(parse_flags(flags)), identity(base));
  }
}

}  // namespace
}  // namespace backstay::train
