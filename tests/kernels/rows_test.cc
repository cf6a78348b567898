#include <numbers>

#include "tests/kernels/differences.h"

namespace backstay::kernels {
namespace {

constexpr float kEpsilon = 0.125F;

Values normalized(const Norm& op, Values x, const Values& weight, const Values& bias) {
  const double mean = op.mean == nullptr ? 0 : std::accumulate(x.begin(), x.end(), 0.0) / x.size();
  double variance = 0;
  for (const double value : x) {
    variance += (value - mean) * (value - mean) / x.size();
  }
  for (std::size_t i = 0; i < x.size(); ++i) {
    x[i] = (x[i] - mean) / std::sqrt(variance + kEpsilon) * (weight[i] + op.weight_offset) +
           (op.bias ? bias[i] : 0);
  }
  return x;
}

Values activated(const Activate& op, const Values& in) {
  Values out(op.width);
  for (std::int64_t i = 0; i < op.width; ++i) {
    const double x = in[i];
    const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
    out[i] = op.curve == Curve::silu ? x / (1 + std::exp(-x)) : x * (1 + std::tanh(inner)) / 2;
    out[i] *= op.gated ? in[op.width + i] : 1;
  }
  return out;
}

struct NormCase {
  std::int64_t width;
  bool layer;
  float weight_offset;
};

constexpr NormCase kNorms[] = {{1, false, 0}, {16, false, 1}, {75, false, 0},
                               {1, true, 0},  {16, true, 0},  {75, true, 1}};

}  // namespace

TEST_P(OperatorTest, NormsAndTheirGradientsAgree) {
  for (const auto& [width, layer, weight_offset] : kNorms) {
    SCOPED_TRACE(fmt::format("width {}, LayerNorm {}", width, layer));
    const std::size_t count = kRows * width;
    const Values weight = random(width);
    const Values bias = random(width);
    const Values out_gradient = random(count);
    const Values residual = random(count);
    Values sum = random(count);
    const Norm op = {put(sum, type),
                     put(residual, type),
                     put(weight, type),
                     layer ? put(bias, type) : Array(),
                     blank(count, type),
                     blank(count, type),
                     blank_floats(kRows),
                     layer ? blank_floats(kRows) : nullptr,
                     kRows,
                     width,
                     kEpsilon,
                     weight_offset};
    const Values earlier = random(count);
    Values weight_gradient = random(width);
    Values bias_gradient = random(width);
    const NormBackward backward = {op, put(out_gradient, type), put(earlier, type),
                                   put(weight_gradient, DType::f32),
                                   put(bias_gradient, DType::f32)};
    run(op);
    run(backward);

    add_to(sum, residual);
    expect_close(op.sum, sum);
    sum = get(op.sum, count);
    Values out;
    Values sum_gradient;
    for (std::int64_t row = 0; row < kRows; ++row) {
      const Values x = row_of(sum, row, width);
      const Values from = row_of(out_gradient, row, width);
      append(out, normalized(op, x, weight, bias));
      append(sum_gradient,
             gradient([&](auto& v) { return normalized(op, v, weight, bias); }, x, from));
      add_to(weight_gradient,
             gradient([&](auto& v) { return normalized(op, x, v, bias); }, weight, from));
      add_to(bias_gradient,
             gradient([&](auto& v) { return normalized(op, x, weight, v); }, bias, from));
    }
    add_to(sum_gradient, earlier);
    expect_close(op.out, out);
    expect_close(backward.sum_gradient, sum_gradient);
    expect_close(backward.weight_gradient, weight_gradient);
    expect_close(backward.bias_gradient, bias_gradient);
  }
}

TEST_P(OperatorTest, LayerNormOfItsOwnSumRepeatsItselfEvenFarFromZero) {
  constexpr std::int64_t kWidth = 75;
  const Values weight = random(kWidth);
  const Norm op = {put(random(kWidth, 4), type),
                   put(Values(kWidth, 1000), type),
                   put(weight, type),
                   {},
                   blank(kWidth, type),
                   blank(kWidth, type),
                   blank_floats(1),
                   blank_floats(1),
                   1,
                   kWidth,
                   kEpsilon};
  Norm again = op;
  again.branch = op.sum;
  again.residual = {};
  again.out = blank(kWidth, type);
  run(op);
  run(again);
  expect_close(op.out, normalized(op, get(op.sum, kWidth), weight, {}), 2e-4);
  EXPECT_EQ(get(again.out, kWidth), get(op.out, kWidth));
}

// Too wide for differences, and wider than one sweep of a GPU's block.
TEST_P(OperatorTest, LongRowsAgreeWithTheCpu) {
  constexpr std::int64_t kWidth = 4500;
  constexpr std::int64_t kCount = 19 * kWidth;
  const Values values = random(kCount);
  const Values gradient = random(kCount);
  const auto outputs_on = [&](Bench& bench) {
    const auto copy = [&](const Values& of) { return bench.put(of, type); };
    const auto floats = [&] { return bench.put(std::vector<float>(kWidth)); };
    const Norm norm = {copy(values), {},       copy(gradient), copy(values), copy(gradient),
                       copy(values), floats(), floats(),       19,           kWidth,
                       kEpsilon};
    const NormBackward backward = {norm, copy(gradient), copy(values), {floats()}, {floats()}};
    const CrossEntropy loss = {copy(values), bench.put(std::vector<std::int32_t>(19, kWidth - 1)),
                               floats(),     19,
                               kWidth,       kWidth,
                               100};
    for (const Operator& op : std::vector<Operator>{norm, backward, loss}) {
      bench.run(op);
    }
    return std::vector<std::pair<Array, std::int64_t>>{{norm.out, kCount},
                                                       {backward.sum_gradient, kCount},
                                                       {backward.weight_gradient, kWidth},
                                                       {loss.logits, kCount},
                                                       {{loss.losses}, 19}};
  };
  Bench cpu;
  cpu.open("cpu");
  const auto wanted = outputs_on(cpu);
  const auto found = outputs_on(*this);
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    const auto [array, count] = wanted[index];
    const Values expected = cpu.get(array, count);
    const Values actual = get(found[index].first, count);
    const double error = array.type == DType::f32 ? 1e-5 : 0x1p-7;
    for (std::int64_t i = 0; i < count; ++i) {
      ASSERT_NEAR(actual[i], expected[i], 1e-5 + error * std::abs(expected[i]))
          << index << " at " << i;
    }
  }
}

TEST_P(OperatorTest, ActivationsAndTheirGradientsAgree) {
  for (const std::int64_t width : kWidths) {
    for (int form = 0; form < 4; ++form) {
      Activate op = {{},    blank(kRows * width, type),           kRows,
                     width, form < 2 ? Curve::silu : Curve::gelu, form % 2 == 0};
      Values in = random(kRows * op.in_width(), 3);
      in[0] = -512;
      in[op.in_width()] = 128;
      op.in = put(in, type);
      const Values out_gradient = random(kRows * width);
      run(op);
      run(ActivateBackward{op, put(out_gradient, type)});

      Values out;
      Values gradients;
      for (std::int64_t row = 0; row < kRows; ++row) {
        const Values x = row_of(in, row, op.in_width());
        append(out, activated(op, x));
        append(gradients, gradient([&](auto& v) { return activated(op, v); }, x,
                                   row_of(out_gradient, row, width)));
      }
      expect_close(op.out, out);
      expect_close(op.in, gradients);
    }
  }
}

}  // namespace backstay::kernels
