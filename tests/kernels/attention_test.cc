#include <complex>
#include <numeric>

#include "tests/kernels/device_test.h"

namespace backstay::kernels {
namespace {

constexpr Heads kShapes[] = {{1, 1, 1, 1, 2},     {2, 37, 6, 2, 18}, {1, 128, 2, 2, 64},
                             {2, 291, 3, 1, 114}, {2, 77, 4, 2, 32}, {1, 3, 1, 1, 300}};

struct Reference {
  const Heads& heads;
  const Values& qkv;
  const Values& out_gradient;
  // The backward pass reads the output as it was rounded.
  Values stored_out;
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
      add(powers[at] / total, &qkv[value(at)], &out[result]);
    }
    const double* from = &out_gradient[result];
    const double mean = dot(from, &stored_out[result]);
    for (std::int64_t at = 0; at <= position; ++at) {
      const double share = powers[at] / total;
      const double slope = scale * share * (dot(from, &qkv[value(at)]) - mean);
      add(share, from, &qkv_gradient[value(at)]);
      add(slope, &qkv[key(at)], &qkv_gradient[query]);
      add(slope, &qkv[query], &qkv_gradient[key(at)]);
    }
  }
};

}  // namespace

TEST_P(OperatorTest, AttentionAndItsGradientsAgree) {
  for (const Heads& heads : kShapes) {
    SCOPED_TRACE(fmt::format("sequence {}", heads.sequence));
    const std::int64_t rows = heads.batch * heads.sequence;
    const Values qkv = random(rows * heads.row_width(), 1.5);
    const Values out_gradient = random(rows * heads.queries * heads.size);
    const Attention op = {put(qkv, type), heads, blank(out_gradient.size(), type),
                          blank_floats(rows * heads.queries)};
    const AttentionBackward backward = {op, put(out_gradient, type), blank(qkv.size(), type)};
    run(op);
    run(backward);

    Reference reference = {heads, qkv, out_gradient, get(op.out, out_gradient.size())};
    for (std::int64_t task = 0; task < rows * heads.queries; ++task) {
      reference.attend(task / heads.queries, task % heads.queries);
    }
    expect_close(op.out, reference.out, tensor_cores ? 3e-2 : 3e-5);
    expect_close(backward.qkv_gradient, reference.qkv_gradient, tensor_cores ? 1e-1 : 5e-5);
  }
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
