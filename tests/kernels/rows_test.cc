#include <algorithm>
#include <numeric>

#include "tests/kernels/device_test.h"

// Gradients are checked against differences of the forward references, so that no formula for them
// is shared with the kernels.
namespace backstay::kernels {
namespace {

constexpr std::int64_t kRows = 67;
constexpr std::int64_t kWidths[] = {1, 16, 75};

Values row_of(const Values& values, std::int64_t row, std::int64_t width) {
  return {values.begin() + row * width, values.begin() + (row + 1) * width};
}

void append(Values& values, const Values& more) {
  values.insert(values.end(), more.begin(), more.end());
}

void add_to(Values& sum, const Values& addend) {
  std::ranges::transform(sum, addend, sum.begin(), std::plus());
}

// The gradient of dot(function(x), weights) at `x`.
Values gradient(const std::function<Values(const Values&)>& function, const Values& x,
                const Values& weights) {
  constexpr double kNudge = 1e-6;
  const auto nudged = [&](std::size_t index, double by) {
    Values moved = x;
    moved[index] += by;
    return std::inner_product(weights.begin(), weights.end(), function(moved).begin(), 0.0);
  };
  Values slopes(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    slopes[i] = (nudged(i, kNudge) - nudged(i, -kNudge)) / (2 * kNudge);
  }
  return slopes;
}

constexpr float kEpsilon = 0.125F;

Values rms_norm(Values x, const Values& weight) {
  const double mean = std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / x.size();
  for (std::size_t i = 0; i < x.size(); ++i) {
    x[i] *= weight[i] / std::sqrt(mean + kEpsilon);
  }
  return x;
}

Values swiglu(const Values& gate_up) {
  Values out(gate_up.size() / 2);
  for (std::size_t i = 0; i < out.size(); ++i) {
    out[i] = gate_up[i] / (1 + std::exp(-gate_up[i])) * gate_up[out.size() + i];
  }
  return out;
}

}  // namespace

TEST_P(OperatorTest, RmsNormAndItsGradientsAgree) {
  for (const std::int64_t width : kWidths) {
    const std::size_t count = kRows * width;
    const Values weight = random(width);
    const Values out_gradient = random(count);
    const Values residual = random(count);
    Values sum = random(count);
    const RmsNorm op = {put(sum, type),
                        put(residual, type),
                        put(weight, type),
                        blank(count, type),
                        blank(count, type),
                        blank_floats(kRows),
                        kRows,
                        width,
                        kEpsilon};
    const Values earlier = random(count);
    Values weight_gradient = random(width);
    const RmsNormBackward backward = {op, put(out_gradient, type), put(earlier, type),
                                      put(weight_gradient, DType::f32)};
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
      append(out, rms_norm(x, weight));
      append(sum_gradient, gradient([&](auto& v) { return rms_norm(v, weight); }, x, from));
      add_to(weight_gradient, gradient([&](auto& v) { return rms_norm(x, v); }, weight, from));
    }
    add_to(sum_gradient, earlier);
    expect_close(op.out, out);
    expect_close(backward.sum_gradient, sum_gradient);
    expect_close(backward.weight_gradient, weight_gradient);
  }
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
    const RmsNorm norm = {copy(values), {}, copy(gradient), copy(gradient), copy(values),
                          floats(),     19, kWidth,         kEpsilon};
    const RmsNormBackward backward = {norm, copy(gradient), copy(values), {floats()}};
    const CrossEntropy loss = {copy(values), bench.put(std::vector<std::int32_t>(19, kWidth - 1)),
                               floats(),     19,
                               kWidth,       100};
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
    const double error = array.type == DType::bf16 ? 0x1p-7 : 1e-5;
    for (std::int64_t i = 0; i < count; ++i) {
      ASSERT_NEAR(actual[i], expected[i], 1e-5 + error * std::abs(expected[i]))
          << index << " at " << i;
    }
  }
}

TEST_P(OperatorTest, SwiGluAndItsGradientsAgree) {
  for (const std::int64_t width : kWidths) {
    Values gate_up = random(2 * kRows * width, 3);
    gate_up[0] = -512;
    gate_up[2 * width] = 128;
    const Values out_gradient = random(kRows * width);
    const SwiGlu op = {put(gate_up, type), blank(kRows * width, type), kRows, width};
    run(op);
    run(SwiGluBackward{op, put(out_gradient, type)});

    Values out;
    Values gradients;
    for (std::int64_t row = 0; row < kRows; ++row) {
      const Values x = row_of(gate_up, row, 2 * width);
      append(out, swiglu(x));
      append(gradients, gradient(swiglu, x, row_of(out_gradient, row, width)));
    }
    expect_close(op.out, out);
    expect_close(op.gate_up, gradients);
  }
}

TEST_P(OperatorTest, CrossEntropyAndItsGradientAgreeOnLogitsFarFromZero) {
  for (const std::int64_t width : kWidths) {
    Values logits = random(kRows * width, 4);
    std::vector<std::int32_t> targets(kRows);
    for (std::size_t i = 0; i < logits.size(); ++i) {
      const std::int64_t row = i / width;
      logits[i] = rounded(logits[i] + 150 * (row % 3 - 1), type);
      targets[row] = row * 37 % width;
    }
    const CrossEntropy op = {put(logits, type), put(targets), blank_floats(kRows), kRows, width, 3};
    run(op);

    Values losses;
    Values gradients;
    for (std::int64_t row = 0; row < kRows; ++row) {
      const auto loss = [&](const Values& x) {
        double total = 0;
        for (const double logit : x) {
          total += std::exp(logit - x[targets[row]]);
        }
        return Values{std::log(total)};
      };
      append(losses, loss(row_of(logits, row, width)));
      append(gradients, gradient(loss, row_of(logits, row, width), {op.scale}));
    }
    expect_close({op.losses}, losses);
    expect_close(op.logits, gradients);
  }
}

}  // namespace backstay::kernels
