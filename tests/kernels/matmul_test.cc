#include "tests/kernels/device_test.h"

namespace backstay::kernels {
namespace {

Values reference(const Matmul& op, const Values& left, const Values& right, Values out) {
  for (std::int64_t row = 0; row < op.rows; ++row) {
    for (std::int64_t column = 0; column < op.columns; ++column) {
      double sum = op.accumulate ? out[row * op.columns + column] : 0;
      for (std::int64_t k = 0; k < op.depth; ++k) {
        sum += left[op.left_transposed ? k * op.rows + row : row * op.depth + k] *
               right[op.right_transposed ? column * op.depth + k : k * op.columns + column];
      }
      out[row * op.columns + column] = sum;
    }
  }
  return out;
}

}  // namespace

TEST_P(OperatorTest, MatmulAgreesInEveryFormOnOddShapes) {
  const std::int64_t shapes[][3] = {{1, 1, 1},    {1, 7, 5},      {9, 1, 3},     {6, 5, 1},
                                    {64, 64, 64}, {33, 47, 1301}, {529, 67, 19}, {131, 1037, 21}};
  for (const auto& [rows, columns, depth] : shapes) {
    const Values left = random(rows * depth);
    const Values right = random(depth * columns);
    const Values old = random(rows * columns);
    Matmul op = {put(left, type), put(right, type), {}, rows, columns, depth};
    for (int form = 0; form < 16; ++form) {
      SCOPED_TRACE(fmt::format("{} x {} x {} in form {}", rows, columns, depth, form));
      op.left_transposed = (form & 1) != 0;
      op.right_transposed = (form & 2) != 0;
      op.accumulate = (form & 4) != 0;
      const DType out_type = (form & 8) != 0 ? DType::f32 : type;
      op.out = op.accumulate ? put(old, out_type) : blank(old.size(), out_type);
      run(op);
      expect_close(op.out, reference(op, left, right, old), tensor_cores ? 2e-4 : 1e-5);
    }
  }
}

}  // namespace backstay::kernels
