#include <omp.h>

#include <algorithm>
#include <numeric>

#include "base/checksum.h"
#include "kernels/scalar_math.h"
#include "kernels/self_check.h"
#include "tests/kernels/device_test.h"

namespace backstay::kernels {

BACKSTAY_ON_EVERY_DEVICE(OperatorTest);

TEST_P(OperatorTest, ZeroClearsOnlyItsRange) {
  Values expected = random(300'007);
  const Array array = put(expected, type);
  run(Zero{array + 3, 300'001});
  std::fill_n(expected.begin() + 3, 300'001, 0);
  EXPECT_EQ(get(array, expected.size()), expected);
}

TEST_P(OperatorTest, ConvertRoundsToNearestEven) {
  Values values = {1 + 0x1p-8, 1 + 0x3p-8, -1 - 0x3p-8, 2 - 0x1p-20, INFINITY,
                   -INFINITY,  0,          1 + 0x1p-11, 1 + 0x3p-11, 65519,
                   65520,      -1e9,       0x1p-25,     0x3p-25,     0x1p-14 - 0x1p-26};
  for (const double value : random(40'000)) {
    values.push_back(rounded(std::ldexp(value / 3, 16 - std::ssize(values) % 44), DType::f32));
  }
  const Array out = blank(values.size(), type);
  run(Convert{put(values, DType::f32), out, std::ssize(values)});
  std::ranges::transform(values, values.begin(), [&](double x) { return rounded(x, type); });
  EXPECT_EQ(get(out, values.size()), values);
  const Array back = blank(values.size(), DType::f32);
  run(Convert{out, back, std::ssize(values)});
  EXPECT_EQ(get(back, values.size()), values);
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
  self_check(device(), type, /*fp8=*/true);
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

TEST_P(OperatorTest, CopyMovesOrAddsOnlyItsRuns) {
  const std::int64_t shapes[][3] = {{40'003, 1, 1}, {24, 5, 3}, {1, 7, 2}, {0, 2, 2}, {9, 0, 1}};
  for (const auto& [width, rows, blocks] : shapes) {
    for (const bool accumulate : {false, true}) {
      const Values from = random((width + 8) * (rows + 1) * blocks);
      Values to = random(from.size());
      const Copy op = {{put(from, type), width + 8, (width + 8) * (rows + 1)},
                       {put(to, type), (width + 1) * blocks, width + 1},
                       width,
                       rows,
                       blocks,
                       accumulate};
      run(op);
      for (std::int64_t i = 0; i < blocks * rows * width; ++i) {
        const auto index = [&](const Copy::Side& side) {
          return i / op.width / op.rows * side.block_stride +
                 i / op.width % op.rows * side.row_stride + i % op.width;
        };
        double& target = to[index(op.to)];
        target = rounded(from[index(op.from)] + (accumulate ? target : 0), type);
      }
      EXPECT_EQ(get(op.to.array, to.size()), to);
    }
  }
}

TEST_P(OperatorTest, SumRowsAddsToItsTotals) {
  for (const auto& [rows, width] : {std::pair(0, 3), {1, 1}, {67, 75}, {8300, 8}}) {
    const Values values = random(static_cast<std::size_t>(rows) * width);
    Values totals = random(width);
    const SumRows op = {put(values, type), put(totals, DType::f32), rows, width};
    run(op);
    for (std::size_t i = 0; i < values.size(); ++i) {
      totals[i % width] += values[i];
    }
    expect_close(op.totals, totals);
  }
}

TEST_P(OperatorTest, DropoutMakesTheHostsChoiceForEachRowsId) {
  constexpr std::int64_t kWidth = 301;
  const std::vector<std::int32_t> ids = {5, 0, 5, 1 << 30};
  for (const float rate : {0.0F, 0.1F, 0.75F}) {
    Values values = random(ids.size() * kWidth);
    const Array array = put(values, type);
    run(Dropout{array, array, put(ids), std::ssize(ids), kWidth, rate, 77});
    for (std::size_t i = 0; i < values.size(); ++i) {
      const bool kept = scalar::drop(mask_of(rate, 77, ids[i / kWidth]), i % kWidth, 1) != 0;
      values[i] *= kept ? 1 / (1.0 - rate) : 0;
    }
    expect_close(array, values);
  }
}

TEST(CpuTest, SumsAreTheSameOnAnyNumberOfThreads) {
  constexpr std::int64_t kSide = 300;
  constexpr std::int64_t kCount = kSide * kSide;
  Bench cpu;
  cpu.open("cpu");
  const auto results_on = [&](int threads) {
    omp_set_num_threads(threads);
    const Array all = cpu.put(Values(6 * kCount), DType::f32);
    const auto part = [&](int index) { return all + index * kCount; };
    cpu.run(FillNormal{all, 6 * kCount});
    const Norm norm = {part(0),
                       {},
                       part(1),
                       part(1),
                       part(0),
                       part(2),
                       static_cast<float*>(part(3).data),
                       static_cast<float*>((part(3) + kSide).data),
                       kSide,
                       kSide};
    cpu.run(norm);
    cpu.run(NormBackward{norm, part(1), part(2), part(3) + 2 * kSide, part(3) + 3 * kSide});
    cpu.run(SumRows{part(0), part(3) + 4 * kSide, kSide, kSide});
    for (const Fp8 fp8 : {Fp8::off, Fp8::tiles}) {
      cpu.run(Matmul{part(0), part(1), part(fp8 == Fp8::off ? 4 : 5), kSide, kSide, kSide, false,
                     true, false, part(1), fp8});
    }
    return cpu.get(all, 6 * kCount);
  };
  const int usual = omp_get_max_threads();
  EXPECT_EQ(results_on(1), results_on(3));
  omp_set_num_threads(usual);
}

TEST(DropoutTest, ChoicesHaveTheirRateAndAreIndependent) {
  constexpr int kSide = 1024;
  constexpr float kRate = 0.1F;
  // Of mean 0 and variance 1.
  const auto choice = [](int key, int row, int column) {
    const bool dropped = scalar::drop(mask_of(kRate, key, row), column, 1) == 0;
    return (dropped - kRate) / std::sqrt(kRate * (1 - kRate));
  };
  const auto expect_no_bias = [](const auto& term) {
    double sum = 0;
    for (int i = 0; i < kSide * kSide; ++i) {
      sum += term(i / kSide, i % kSide);
    }
    EXPECT_NEAR(sum / kSide, 0, 4);
  };
  expect_no_bias([&](int row, int column) { return choice(0, row, column); });
  const int moves[][3] = {{1, 0, 0}, {0, 1, 0},  {0, 1, 1},   {0, 0, 1},    {0, 0, 2},
                          {0, 0, 3}, {0, 0, 16}, {0, 0, 128}, {0, 0, 1024}, {0, 0, 65536}};
  for (const auto& by : moves) {
    SCOPED_TRACE(fmt::format("moved by {}, {}, {}", by[0], by[1], by[2]));
    expect_no_bias([&](int row, int column) {
      return choice(0, row, column) * choice(by[0], row + by[1], column + by[2]);
    });
  }
}

}  // namespace backstay::kernels
