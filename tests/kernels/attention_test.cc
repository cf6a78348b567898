#include <complex>
#include <numeric>

#include "kernels/scalar_math.h"
#include "tests/kernels/device_test.h"

namespace backstay::kernels {
namespace {

constexpr Heads kShapes[] = {{1, 1, 1, 1, 2},     {2, 37, 6, 2, 18}, {1, 128, 2, 2, 64},
                             {2, 291, 3, 1, 114}, {2, 77, 4, 2, 32}, {1, 3, 1, 1, 300},
                             {1, 64, 2, 1, 48},   {1, 64, 1, 1, 80}, {1, 64, 2, 1, 256}};

struct Reference {
  const Heads& heads;
  const Values& qkv;
  const Values& out_gradient;
  // The backward pass reads the output as it was rounded.
  Values stored_out;
  // What dropout multiplies a query's probability of a position by.
  std::function<double(std::int64_t row, std::int64_t head, std::int64_t at)> kept;
  Values out = Values(out_gradient.size());
  Values qkv_gradient = Values(qkv.size());

  double dot(const double* left, const double* right) const {
    return std::inner_product(left, left + heads.size, right, 0.0);
  }

  void add(double factor, const double* addend, double* sum) const {
    for (std::int64_t i = 0; i < heads.size; ++i) {
      sum[i] += factor * addend[i];
    }
  }

  void attend(std::int64_t row, std::int64_t head) {
    const std::int64_t position = row % heads.sequence;
    const std::int64_t group = head / (heads.queries / heads.groups);
    const auto key = [&](std::int64_t at) {
      return (row - position + at) * heads.row_width() + (heads.queries + group) * heads.size;
    };
    const auto value = [&](std::int64_t at) { return key(at) + heads.groups * heads.size; };
    const std::int64_t query = row * heads.row_width() + head * heads.size;
    const std::int64_t result = (row * heads.queries + head) * heads.size;
    const double scale = 1 / std::sqrt(heads.size);

    Values powers(position + 1);
    for (std::int64_t at = 0; at <= position; ++at) {
      powers[at] = std::exp(scale * dot(&qkv[query], &qkv[key(at)]));
    }
    const double total = std::accumulate(powers.begin(), powers.end(), 0.0);
    for (std::int64_t at = 0; at <= position; ++at) {
      add(powers[at] / total * kept(row, head, at), &qkv[value(at)], &out[result]);
    }
    const double* from = &out_gradient[result];
    const double mean = dot(from, &stored_out[result]);
    for (std::int64_t at = 0; at <= position; ++at) {
      const double share = powers[at] / total;
      const double slope =
          scale * share * (kept(row, head, at) * dot(from, &qkv[value(at)]) - mean);
      add(share * kept(row, head, at), from, &qkv_gradient[value(at)]);
      add(slope, &qkv[key(at)], &qkv_gradient[query]);
      add(slope, &qkv[query], &qkv_gradient[key(at)]);
    }
  }
};

}  // namespace

class AttentionTest : public OperatorTest {
 protected:
  Attention attend(const Values& qkv, const Heads& heads, const AttentionDropout& dropout) {
    const std::int64_t queries = heads.batch * heads.sequence * heads.queries;
    const Attention op = {put(qkv, type), heads, blank(queries * heads.size, type),
                          blank_floats(queries), dropout};
    run(op);
    return op;
  }

  void check(const Heads& heads, const AttentionDropout& dropout, decltype(Reference::kept) kept) {
    SCOPED_TRACE(fmt::format("sequence {}, size {}", heads.sequence, heads.size));
    const std::int64_t rows = heads.batch * heads.sequence;
    const Values qkv = random(rows * heads.row_width(), 1.5);
    const Values out_gradient = random(rows * heads.queries * heads.size);
    const Attention op = attend(qkv, heads, dropout);
    const AttentionBackward backward = {op, put(out_gradient, type), blank(qkv.size(), type)};
    run(backward);

    Reference reference = {heads, qkv, out_gradient, get(op.out, out_gradient.size()),
                           std::move(kept)};
    for (std::int64_t task = 0; task < rows * heads.queries; ++task) {
      reference.attend(task / heads.queries, task % heads.queries);
    }
    expect_close(op.out, reference.out, tensor_cores ? 3e-2 : 3e-5);
    expect_close(backward.qkv_gradient, reference.qkv_gradient, tensor_cores ? 1e-1 : 5e-5);
  }
};

BACKSTAY_ON_EVERY_DEVICE(AttentionTest);

TEST_P(AttentionTest, ItAndItsGradientsAgree) {
  for (const Heads& heads : kShapes) {
    // Emulation is slow, and a kernel's types differ only in its loads and stores.
    if (std::get<0>(GetParam()) != "emulated" || type == DType::f32 || heads.sequence < 64) {
      check(heads, {}, [](auto...) { return 1; });
    }
  }
}

// No fused kernel takes these shapes.
TEST_P(AttentionTest, DropoutMakesTheHostsChoice) {
  constexpr AttentionDropout kDropout = {0.25F, 9, 5, 2};
  for (const Heads& heads : {Heads{2, 37, 6, 2, 18}, {1, 163, 1, 1, 10}}) {
    check(heads, kDropout, [&](std::int64_t row, std::int64_t head, std::int64_t at) {
      const Mask mask =
          mask_of({0.25F, 9}, 5 + row / heads.sequence, 2 + head, row % heads.sequence);
      return scalar::drop(mask, at, 1) == 0 ? 0 : 1 / 0.75;
    });
  }
}

// With equal scores, and each position's value on an axis of its own, the output shows the choice.
TEST_P(AttentionTest, BothPassesDropTheSameProbabilitiesWhoeverChooses) {
  constexpr Heads kHeads = {2, 64, 2, 1, 64};
  Values axes(128 * kHeads.row_width());
  for (std::int64_t row = 0; row < 128; ++row) {
    axes[row * kHeads.row_width() + 3 * kHeads.size + row % 64] = 1;
  }
  const auto shown = [&](const AttentionDropout& dropout) {
    return get(attend(axes, kHeads, dropout).out, std::size_t{128} * 2 * 64);
  };
  const Values choice = shown({0.25F, 9, 5, 2});
  const double visible = 2 * 2 * 64 * 65 / 2.0;
  EXPECT_NEAR(std::ranges::count_if(choice, [](double x) { return x > 0; }) / visible, 0.75, 0.02);
  EXPECT_NE(choice, shown({0.25F, 10, 5, 2}));
  EXPECT_NE(choice, shown({0.25F, 9, 7, 2}));
  EXPECT_NE(choice, shown({0.25F, 9, 5, 4}));
  check(kHeads, {0.25F, 9, 5, 2}, [&](std::int64_t row, std::int64_t head, std::int64_t at) {
    return choice[(row * 2 + head) * 64 + at] > 0 ? 1 / 0.75 : 0;
  });
}

TEST_P(OperatorTest, RopeTurnsQueriesAndKeysEitherWay) {
  for (const Heads& heads : kShapes) {
    const std::int64_t rows = heads.batch * heads.sequence;
    const std::int64_t half = heads.size / 2;
    const Values angles = random(heads.sequence * heads.size);
    for (const bool inverse : {false, true}) {
      Values qkv = random(rows * heads.row_width());
      const Rope op = {put(qkv, type), heads, put(angles, DType::f32), inverse};
      run(op);
      for (std::int64_t row = 0; row < rows; ++row) {
        for (std::int64_t pair = 0; pair < (heads.queries + heads.groups) * half; ++pair) {
          double* x = &qkv[row * heads.row_width() + pair / half * heads.size + pair % half];
          const double* angle = &angles[row % heads.sequence * heads.size + pair % half];
          const std::complex turn(angle[0], inverse ? -angle[half] : angle[half]);
          const std::complex turned = std::complex(x[0], x[half]) * turn;
          x[0] = turned.real();
          x[half] = turned.imag();
        }
      }
      expect_close(op.qkv, qkv);
    }
  }
}

}  // namespace backstay::kernels
