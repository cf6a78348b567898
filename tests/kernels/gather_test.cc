#include "tests/kernels/device_test.h"

namespace backstay::kernels {

TEST_P(OperatorTest, GatherLooksUpRowsAndAddsUpTheirGradients) {
  constexpr std::int64_t kWidth = 2101;
  std::vector<std::int32_t> indices = {4, 0, -1, 4, 2, 4, 0};
  indices.resize(290, 2);
  indices.insert(indices.end(), {1, -1, 0, 1});
  const Values table = random(5 * kWidth);
  const Values out_gradient = random(indices.size() * kWidth);
  for (const float scale : {1.0F, 4.0F}) {
    Values table_gradient = random(table.size());
    const Gather op = {put(indices),
                       put(table, type),
                       blank(out_gradient.size(), type),
                       std::ssize(indices),
                       kWidth,
                       1,
                       nullptr,
                       scale};
    const GatherBackward backward = {op, put(out_gradient, type), put(table_gradient, DType::f32)};
    run(op);
    run(backward);

    Values out(out_gradient.size());
    for (std::size_t i = 0; i < out.size(); ++i) {
      if (indices[i / kWidth] >= 0) {
        const std::size_t source = indices[i / kWidth] * kWidth + i % kWidth;
        out[i] = scale * table[source];
        table_gradient[source] += scale * out_gradient[i];
      }
    }
    EXPECT_EQ(get(op.out, out.size()), out);
    expect_close(backward.table_gradient, table_gradient);
  }
}

TEST_P(OperatorTest, GatherWeighsItsPicksAndTellsTheWeightsGradients) {
  constexpr std::int64_t kWidth = 75;
  const std::vector<std::int32_t> indices = {4, 0, 1, -1, 2, 2, -1, -1, -1, 3, -1, 0};
  const Values table = random(5 * kWidth);
  const Values out_gradient = random(4 * kWidth);
  const Values weights = random(indices.size());
  for (const bool accumulate : {false, true}) {
    Values out = accumulate ? random(out_gradient.size()) : Values(out_gradient.size());
    const Gather op = {put(indices),
                       put(table, type),
                       accumulate ? put(out, type) : blank(out.size(), type),
                       4,
                       kWidth,
                       3,
                       put(std::vector<float>(weights.begin(), weights.end())),
                       1.5F,
                       accumulate};
    const GatherWeightsBackward backward = {op, put(out_gradient, type),
                                            blank_floats(weights.size())};
    run(op);
    run(backward);

    Values weights_gradient(weights.size());
    for (std::size_t pick = 0; pick < indices.size(); ++pick) {
      for (std::int64_t i = 0; indices[pick] >= 0 && i < kWidth; ++i) {
        const double picked = 1.5 * table[indices[pick] * kWidth + i];
        out[pick / 3 * kWidth + i] += weights[pick] * picked;
        weights_gradient[pick] += out_gradient[pick / 3 * kWidth + i] * picked;
      }
    }
    expect_close(op.out, out);
    expect_close({backward.weights_gradient}, weights_gradient);
  }
}

}  // namespace backstay::kernels
