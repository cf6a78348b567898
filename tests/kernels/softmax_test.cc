#include <set>

#include "tests/kernels/differences.h"

namespace backstay::kernels {
namespace {

using Indices = std::vector<std::int32_t>;

double loss_of(const Values& logits, std::int64_t target) {
  double total = 0;
  for (const double logit : logits) {
    total += std::exp(logit - logits[target]);
  }
  return std::log(total);
}

Values softmax(const Values& logits) {
  Values probabilities;
  for (std::size_t i = 0; i < logits.size(); ++i) {
    probabilities.push_back(std::exp(-loss_of(logits, i)));
  }
  return probabilities;
}

Indices likeliest(const Values& logits, std::int64_t picks) {
  Indices order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order,
                           [&](int left, int right) { return logits[left] > logits[right]; });
  order.resize(picks);
  return order;
}

// The gates, and then all the probabilities.
Values routed(const Values& logits, const Indices& choices, bool normalize) {
  const Values probabilities = softmax(logits);
  double chosen = 0;
  for (const std::int32_t expert : choices) {
    chosen += probabilities[expert];
  }
  Values all;
  for (const std::int32_t expert : choices) {
    all.push_back(probabilities[expert] / (normalize ? chosen : 1));
  }
  append(all, probabilities);
  return all;
}

}  // namespace

class SoftmaxTest : public OperatorTest {
 protected:
  float* put_floats(const Values& values) {
    return static_cast<float*>(put(values, DType::f32).data);
  }

  // Rows far from zero, with their targets, losses and 3 times the losses' gradients.
  struct Problem {
    Values logits;
    Indices targets;
    Values losses;
    Values gradients;
  };

  Problem problem_of(std::int64_t width) {
    Problem made = {random(kRows * width, 4)};
    for (std::size_t i = 0; i < made.logits.size(); ++i) {
      const std::int64_t row = i / width;
      made.logits[i] = rounded(made.logits[i] + 150 * (row % 3 - 1), type);
    }
    for (std::int64_t row = 0; row < kRows; ++row) {
      const std::int32_t target = made.targets.emplace_back(row * 37 % width);
      const auto loss = [&](const Values& x) { return Values{loss_of(x, target)}; };
      append(made.losses, loss(row_of(made.logits, row, width)));
      append(made.gradients, gradient(loss, row_of(made.logits, row, width), {3}));
    }
    return made;
  }

  // `width` columns of each row from `first` on, with `filler` past the row's end.
  static Values columns_of(const Values& all, std::int64_t first, std::int64_t width,
                           double filler) {
    const std::int64_t whole = std::ssize(all) / kRows;
    Values part;
    for (std::int64_t i = 0; i < kRows * width; ++i) {
      part.push_back(first + i % width < whole ? all[i / width * whole + first + i % width]
                                               : filler);
    }
    return part;
  }
};

BACKSTAY_ON_EVERY_DEVICE(SoftmaxTest);

TEST_P(SoftmaxTest, CrossEntropyAndItsGradientAgreeOnLogitsFarFromZero) {
  for (const std::int64_t used : kWidths) {
    const Problem problem = problem_of(used);
    for (const std::int64_t width : {used, used + 21}) {
      const CrossEntropy op = {put(columns_of(problem.logits, 0, width, NAN), type),
                               put(problem.targets),
                               blank_floats(kRows),
                               kRows,
                               width,
                               used,
                               3};
      run(op);
      expect_close({op.losses}, problem.losses);
      expect_close(op.logits, columns_of(problem.gradients, 0, width, 0));
    }
  }
}

TEST_P(SoftmaxTest, ASplitVocabularyGivesTheWholeOnesLossAndGradient) {
  constexpr std::int64_t kWidth = 48;
  constexpr std::int64_t kUsed[] = {48, 27, 0};
  const Problem problem = problem_of(75);
  float* const parts = blank_floats(3 * kRows);
  std::vector<Array> logits;
  for (std::int64_t part = 0; part < 3; ++part) {
    logits.push_back(put(columns_of(problem.logits, part * kWidth, kWidth, NAN), type));
    run(LogSumExp{logits[part], parts + part * kRows, kRows, kWidth, kUsed[part]});
  }
  EXPECT_EQ(get(Array{parts + 2 * kRows}, kRows), Values(kRows, -INFINITY));
  for (std::int64_t part = 0; part < 3; ++part) {
    Indices targets(kRows, -1);
    Values losses(kRows);
    for (std::int64_t row = 0; row < kRows; ++row) {
      if (problem.targets[row] / kWidth == part) {
        targets[row] = problem.targets[row] % kWidth;
        losses[row] = problem.losses[row];
      }
    }
    const CrossEntropy op = {
        logits[part], put(targets), blank_floats(kRows), kRows, kWidth, kUsed[part], 3, parts, 3};
    run(op);
    // Near 150, fp32 holds a part's sum only to 1e-5.
    expect_close({op.losses}, losses);
    expect_close(op.logits, columns_of(problem.gradients, part * kWidth, kWidth, 0), 2e-4);
  }
}

TEST_P(SoftmaxTest, RoutingAndItsGradientAgree) {
  constexpr std::int64_t kTokens = 270;
  for (const auto& [experts, picks, normalize] :
       {std::tuple(1, 1, true), {8, 1, false}, {8, 2, true}, {19, 4, false}, {3, 3, true}}) {
    Values logits = random(kTokens * experts, 2);
    // For ties.
    std::ranges::transform(logits, logits.begin(),
                           [](double x) { return 200 + std::round(x * 2) / 2; });
    const Values gates_gradient = random(kTokens * picks);
    const Values balance = experts == 3 ? Values(experts) : random(experts);
    const Route op = {put_floats(logits),
                      put(Indices(kTokens * picks, -1)),
                      blank_floats(kTokens * picks),
                      kTokens,
                      experts,
                      picks,
                      normalize};
    const RouteBackward backward = {op, put_floats(gates_gradient),
                                    experts == 3 ? nullptr : put_floats(balance),
                                    blank(logits.size(), type)};
    run(op);
    run(backward);

    Indices choices;
    Values gates;
    Values probabilities;
    Values gradients;
    for (std::int64_t row = 0; row < kTokens; ++row) {
      const Values x = row_of(logits, row, experts);
      const Indices chosen = likeliest(x, picks);
      choices.insert(choices.end(), chosen.begin(), chosen.end());
      append(gates, row_of(routed(x, chosen, normalize), 0, picks));
      append(probabilities, softmax(x));
      Values from = row_of(gates_gradient, row, picks);
      append(from, balance);
      append(gradients,
             gradient([&](auto& v) { return routed(v, chosen, op.normalize); }, x, from));
    }
    EXPECT_EQ(get(op.choices, choices.size()), choices);
    expect_close({op.gates}, gates);
    expect_close({op.probabilities}, probabilities);
    expect_close(backward.logits_gradient, gradients);
  }
}

TEST_P(SoftmaxTest, ChoicesAreDistinctAndInRangeWhateverTheLogits) {
  constexpr double kOdd[] = {NAN, INFINITY, -INFINITY, 1};
  Values logits;
  for (int i = 0; i < 256 * 4; ++i) {
    logits.push_back(kOdd[i / 4 >> i % 4 * 2 & 3]);
  }
  const Route op = {put_floats(logits), put(Indices(768, -1)), blank_floats(768), 256, 4, 3};
  run(op);
  const Indices choices = get(op.choices, 768);
  for (auto row = choices.begin(); row != choices.end(); row += 3) {
    const std::set<std::int32_t> chosen(row, row + 3);
    ASSERT_TRUE(chosen.size() == 3 && *chosen.begin() >= 0 && *chosen.rbegin() < 4);
  }
}

}  // namespace backstay::kernels
