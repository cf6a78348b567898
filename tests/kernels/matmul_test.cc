#include <algorithm>

#include "tests/kernels/device_test.h"

namespace backstay::kernels {
namespace {

Values reference(const Matmul& op, const Values& left, const Values& right, const Values& bias,
                 Values out) {
  for (std::int64_t row = 0; row < op.rows; ++row) {
    for (std::int64_t column = 0; column < op.columns; ++column) {
      double sum = op.accumulate ? out[row * op.columns + column] : op.bias ? bias[column] : 0;
      for (std::int64_t k = 0; k < op.depth; ++k) {
        sum += left[op.left_transposed ? k * op.rows + row : row * op.depth + k] *
               right[op.right_transposed ? column * op.depth + k : k * op.columns + column];
      }
      out[row * op.columns + column] = sum;
    }
  }
  return out;
}

// Gives each block of `height` by `width` elements of a stored matrix the nearest numbers in e4m3.
Values in_fp8(Values values, std::int64_t length, std::int64_t height, std::int64_t width) {
  const auto block_of = [&](std::int64_t i) {
    return i / length / height * length + i % length / width;
  };
  Values largest(values.size(), 1e-30);
  for (std::size_t i = 0; i < values.size(); ++i) {
    largest[block_of(i)] = std::max(largest[block_of(i)], std::abs(values[i]));
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double scale = std::exp2(std::ceil(std::log2(largest[block_of(i)] / 448)));
    values[i] = rounded_to(values[i] / scale, 3, -6) * scale;
  }
  return values;
}

Values operand_in_fp8(const Values& values, std::int64_t depth, bool depth_inside, Fp8 blocks) {
  const std::int64_t other = blocks == Fp8::tiles ? 128 : 1;
  return depth_inside ? in_fp8(values, depth, other, 128)
                      : in_fp8(values, std::ssize(values) / depth, 128, other);
}

}  // namespace

class MatmulTest : public OperatorTest {
 protected:
  // In each layout, to each type of output, and plain, accumulated or biased.
  void check_forms(Matmul op, const Values& left, const Values& right, double slack) {
    const Values old = random(op.rows * op.columns);
    const Values bias = random(op.columns);
    op.left = put(left, type);
    op.right = put(right, type);
    Values lefts[] = {left, left};
    Values rights[] = {right, right};
    for (int transposed = 0; op.fp8 != Fp8::off && transposed < 2; ++transposed) {
      lefts[transposed] = operand_in_fp8(left, op.depth, transposed == 0, Fp8::runs);
      rights[transposed] = operand_in_fp8(right, op.depth, transposed == 1, op.fp8);
    }
    for (int form = 0; form < 24; ++form) {
      SCOPED_TRACE(fmt::format("{} x {} x {} in form {}", op.rows, op.columns, op.depth, form));
      op.left_transposed = (form & 1) != 0;
      op.right_transposed = (form & 2) != 0;
      const DType out_type = (form & 4) != 0 ? DType::f32 : type;
      op.accumulate = form / 8 == 1;
      op.bias = form / 8 == 2 ? put(bias, type) : Array();
      op.out = op.accumulate ? put(old, out_type) : blank(old.size(), out_type);
      run(op);
      expect_close(op.out, reference(op, lefts[form & 1], rights[form >> 1 & 1], bias, old), slack);
    }
  }

  // With a few numbers so large that the rest of their blocks are subnormal in e4m3.
  Values with_outliers(std::size_t count) {
    Values values = random(count, 0x1p-11);
    for (std::size_t i = 0; i < count; i += 1 + i * 3 / 2) {
      values[i] = i % 2 == 0 ? 3.5 : -7.5;
    }
    return values;
  }
};

BACKSTAY_ON_EVERY_DEVICE(MatmulTest);

TEST_P(MatmulTest, ItAgreesInEveryFormOnOddShapes) {
  const std::int64_t shapes[][3] = {{1, 1, 1},    {1, 7, 5},      {9, 1, 3},     {6, 5, 1},
                                    {64, 64, 64}, {33, 47, 1301}, {529, 67, 19}, {131, 1037, 21}};
  for (const auto& [rows, columns, depth] : shapes) {
    check_forms({.rows = rows, .columns = columns, .depth = depth}, random(rows * depth),
                random(depth * columns), tensor_cores ? 2e-4 : 1e-5);
  }
}

TEST_P(MatmulTest, Fp8AgreesInEveryForm) {
  const std::int64_t shapes[][3] = {{1, 1, 1}, {8, 136, 160}, {131, 5, 137}, {8, 8, 530}};
  // FP8 tensor cores keep about 14 bits of a sum.
  const double slack = std::get<0>(GetParam()) == "cuda" ? 3e-2 : 1e-5;
  for (const auto& [rows, columns, depth] : shapes) {
    for (const Fp8 fp8 : {Fp8::runs, Fp8::tiles}) {
      check_forms({.rows = rows, .columns = columns, .depth = depth, .fp8 = fp8},
                  with_outliers(rows * depth), with_outliers(depth * columns), slack);
    }
  }
}

// A product with the identity has nothing to add up, so it shows each rounded number.
TEST_P(MatmulTest, Fp8RoundsEachNumberExactly) {
  constexpr std::int64_t kSide = 136;
  const Values values = with_outliers(kSide * kSide);
  Values identity(values.size());
  for (std::int64_t i = 0; i < kSide; ++i) {
    identity[i * kSide + i] = 1;
  }
  for (const Fp8 fp8 : {Fp8::runs, Fp8::tiles}) {
    const Matmul op = {put(identity, type),
                       put(values, type),
                       blank(values.size(), DType::f32),
                       kSide,
                       kSide,
                       kSide,
                       false,
                       false,
                       false,
                       {},
                       fp8};
    run(op);
    EXPECT_EQ(get(op.out, values.size()), operand_in_fp8(values, kSide, false, fp8));
  }
}

TEST_P(MatmulTest, Fp8HidesNoOverflow) {
  for (const double bad : {INFINITY, NAN}) {
    Values left(64);
    left[11] = bad;
    const Matmul op = {
        put(left, type), put(random(64), type), blank(64, type), 8, 8, 8, false, true, false, {},
        Fp8::tiles};
    run(op);
    const Values out = get(op.out, 64);
    for (std::size_t i = 0; i < out.size(); ++i) {
      EXPECT_TRUE(i / 8 == 1 ? std::isnan(out[i]) : out[i] == 0) << out[i] << " at " << i;
    }
  }
}

}  // namespace backstay::kernels
