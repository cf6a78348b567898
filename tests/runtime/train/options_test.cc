#include <gmock/gmock.h>
#include <sys/stat.h>

#include "base/error.h"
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

TEST_F(OptionsTest, RefusesBadDataByCause) {
  ASSERT_EQ(mkfifo((folder + "/pipe").c_str(), 0600), 0);
  expect_refused("--seed 1", "--data-path FILE or --mock-data");
  expect_refused("--data-path " + folder + "/absent", "No such file");
  expect_refused("--data-path " + folder, "is a folder");
  expect_refused("--data-path " + folder + "/pipe", "not a regular file");
  expect_refused(text_flag("empty", ""), "is empty");
  expect_refused(text_flag("short", std::string(128, 'a')), "too short");
  expect_refused("--seq-length 2 --vocab-size 100" + text_flag("wide", "abcd"), "100 at offset 3");
  EXPECT_NO_THROW(parse_flags(text_flag("enough", std::string(129, 'a'))));
}

TEST_F(OptionsTest, JsonKeepsEveryValueAndAnyPath) {
  const TrainOptions options =
      parse_flags("--fp32 --lr 0.1234567890123 --seed 8999999999999999 --seq-length 3" +
                      text_flag("caf\xe9-\xc3\xa9", "some text"),
                  2);
  const TrainOptions copy = from_json(to_json(options));
  EXPECT_EQ(copy.data_path, options.data_path);
  EXPECT_EQ(copy.ranks, 2);
  EXPECT_EQ(copy.micro_batch, 4);
  EXPECT_EQ(identity(copy), identity(options));
  EXPECT_EQ(settings(copy), settings(options));
  EXPECT_THROW(from_json("{}"), InputError);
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
