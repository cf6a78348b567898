#include <algorithm>
#include <numeric>

#include "base/checksum.h"
#include "kernels/self_check.h"
#include "tests/kernels/device_test.h"

namespace backstay::kernels {

INSTANTIATE_TEST_SUITE_P(Devices, OperatorTest,
                         testing::Combine(testing::Values("cpu", "cuda", "emulated"),
                                          testing::Values(DType::f32, DType::bf16)),
                         [](const auto& info) {
                           return fmt::format("{}_{}", std::get<0>(info.param),
                                              name_of(std::get<1>(info.param)));
                         });

TEST_P(OperatorTest, ZeroClearsOnlyItsRange) {
  Values expected = random(300'007);
  const Array array = put(expected, type);
  run(Zero{array + 3, 300'001});
  std::fill_n(expected.begin() + 3, 300'001, 0);
  EXPECT_EQ(get(array, expected.size()), expected);
}

TEST_P(OperatorTest, ConvertRoundsToNearestEven) {
  Values values = {1 + 0x1p-8, 1 + 0x3p-8, -1 - 0x3p-8, 2 - 0x1p-20, INFINITY, -INFINITY, 0};
  for (const double value : random(40'000)) {
    values.push_back(rounded(value / 3, DType::f32));
  }
  const Array out = blank(values.size(), type);
  run(Convert{put(values, DType::f32), out, std::ssize(values)});
  std::ranges::transform(values, values.begin(), [&](double x) { return rounded(x, type); });
  EXPECT_EQ(get(out, values.size()), values);
}

TEST_P(OperatorTest, ConvertKeepsEveryNaN) {
  const Array out = put(Values(3), type);
  run(Convert{{put(std::vector<std::uint32_t>{0x7f800001, 0x7fffffff, 0xffffffff})}, out, 3});
  EXPECT_TRUE(std::ranges::all_of(get(out, 3), [](double x) { return std::isnan(x); }));
}

TEST_P(OperatorTest, SumAddsToItsTotal) {
  const Values values = random(2'200'003);
  const double sum = std::accumulate(values.begin(), values.end(), 5.0);
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 7.0);
  double* const totals = put(Values{5, 7});
  run(Sum{put(values, type), std::ssize(values), false, totals});
  run(Sum{put(values, type), std::ssize(values), true, totals + 1});
  EXPECT_NEAR(get(totals, 2)[0], sum, 5e-2);
  EXPECT_NEAR(get(totals, 2)[1], squares, 1e-4 * squares);
}

TEST_P(OperatorTest, ChecksumsAreTheHostsForChunksOfAnyLength) {
  for (const std::int64_t bytes : {16, 4080, 4096, 4112, 1 << 20}) {
    const Values values = random(3 * bytes / sizeof(double));
    const Checksum op = {put(values), 3, bytes, put(std::vector<std::uint32_t>(3))};
    run(op);
    for (std::int64_t chunk = 0; chunk < 3; ++chunk) {
      EXPECT_EQ(get(op.checksums, 3)[chunk],
                checksum(std::as_bytes(std::span(values)).subspan(chunk * bytes, bytes)));
    }
  }
}

TEST_P(OperatorTest, TheSelfCheckPasses) {
  self_check(device(), type);
}

TEST_P(OperatorTest, FillNormalIsNormal) {
  constexpr std::int64_t kCount = 400'001;
  const Array out = blank(kCount, type);
  run(FillNormal{out, kCount, 42, 0, 0.5F, 2});
  double moments[5] = {};
  double neighbours = 0;
  double previous = 0;
  for (const double value : get(out, kCount)) {
    const double standard = (value - 0.5) / 2;
    for (int power = 1; power <= 4; ++power) {
      moments[power] += std::pow(standard, power) / kCount;
    }
    neighbours += standard * std::exchange(previous, standard) / kCount;
  }
  EXPECT_NEAR(moments[1], 0, 0.01);
  EXPECT_NEAR(moments[2], 1, 0.01);
  EXPECT_NEAR(moments[3], 0, 0.03);
  EXPECT_NEAR(moments[4], 3, 0.08);
  EXPECT_NEAR(neighbours, 0, 0.01);
}

TEST_P(OperatorTest, FillNormalDependsOnKeyAndIndexAlone) {
  const auto fill = [&](std::uint64_t key, std::int64_t first, std::int64_t count) {
    const Array out = blank(count, type);
    run(FillNormal{out, count, key, first});
    return get(out, count);
  };
  constexpr std::int64_t kCarry = std::int64_t{1} << 32;
  const Values across = fill(7, kCarry - 21, 100);
  EXPECT_EQ(Values(across.begin() + 21, across.end()), fill(7, kCarry, 79));
  EXPECT_NE(fill(7, 0, 79), fill(7, kCarry, 79));
  EXPECT_NE(fill(7, 0, 79), fill(7 + kCarry, 0, 79));
}

TEST_P(OperatorTest, EmbedLooksUpRowsAndAddsUpTheirGradients) {
  constexpr std::int64_t kWidth = 2101;
  std::vector<std::int32_t> tokens = {4, 0, 4, 2, 4, 0};
  tokens.resize(290, 2);
  tokens.insert(tokens.end(), {1, 0, 1});
  const Values table = random(5 * kWidth);
  const Values out_gradient = random(tokens.size() * kWidth);
  Values table_gradient = random(table.size());
  const Embed op = {put(tokens), put(table, type), blank(out_gradient.size(), type),
                    std::ssize(tokens), kWidth};
  const EmbedBackward backward = {op, put(out_gradient, type), put(table_gradient, DType::f32)};
  run(op);
  run(backward);

  Values out(out_gradient.size());
  for (std::size_t i = 0; i < out.size(); ++i) {
    const std::size_t source = tokens[i / kWidth] * kWidth + i % kWidth;
    out[i] = table[source];
    table_gradient[source] += out_gradient[i];
  }
  EXPECT_EQ(get(op.out, out.size()), out);
  expect_close(backward.table_gradient, table_gradient);
}

}  // namespace backstay::kernels
