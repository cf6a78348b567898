#include <algorithm>
#include <numeric>

#include "base/checksum.h"
#include "tests/kernels/device_test.h"

namespace backstay::kernels {
namespace {

constexpr std::int64_t kChunks = 5;
constexpr std::int64_t kChunkSize = 3 * AdamW::kGrain;
constexpr std::int64_t kCount = kChunks * kChunkSize;
constexpr std::int64_t kDecayed = 7 * AdamW::kGrain;
constexpr AdamFactors kFactors = {0.5F, 0.9F, 0.1F, 0.95F, 0.05F, 0.3F, 2, 0.01F, 0.875F};

Values reference(Values state, const Values& gradients) {
  for (std::int64_t i = 0; i < kCount; ++i) {
    const double gradient = gradients[i] * 0.5;
    double& first = state[kCount + i];
    double& second = state[2 * kCount + i];
    first = 0.9 * first + 0.1 * gradient;
    second = 0.95 * second + 0.05 * gradient * gradient;
    state[i] = state[i] * (i < kDecayed ? 0.875 : 1) - 0.3 * first / (2 * std::sqrt(second) + 0.01);
  }
  return state;
}

// fp32 master weights and bf16 moments.
std::vector<std::uint16_t> narrow_state(const Values& state) {
  std::vector<std::uint16_t> halves;
  for (std::int64_t i = 0; i < 3 * kCount; ++i) {
    const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(state[i]));
    if (i < kCount) {
      halves.push_back(bits);
    }
    halves.push_back(bits >> 16);
  }
  return halves;
}

Array moments_in(void* state) {
  return {static_cast<float*>(state) + kCount, DType::bf16};
}

}  // namespace

TEST_P(OperatorTest, AdamWAgreesInPlaceAndIntoAChecksummedCopy) {
  Values state = random(3 * kCount);
  for (std::int64_t i = 2 * kCount; i < 3 * kCount; ++i) {
    state[i] = std::abs(state[i]);
  }
  const Values gradients = random(kCount);
  float* const old = put(std::vector<float>(state.begin(), state.end()));
  AdamW op = {old,
              blank_floats(state.size()),
              put(gradients, DType::f32),
              blank(kCount, type),
              kChunks,
              kChunkSize,
              kDecayed,
              kFactors,
              put(std::vector<std::uint32_t>(3 * kChunks))};
  run(op);
  EXPECT_EQ(get(Array{old}, state.size()), state);
  auto* const copy = static_cast<float*>(op.to);
  expect_close({copy}, reference(state, gradients));

  const std::vector<float> next = get(copy, state.size());
  const Values weights = get(op.weights, kCount);
  for (std::int64_t i = 0; i < kCount; ++i) {
    ASSERT_EQ(weights[i], rounded(next[i], type));
  }
  const std::vector<std::uint32_t> sums = get(op.checksums, 3 * kChunks);
  for (std::size_t chunk = 0; chunk < sums.size(); ++chunk) {
    EXPECT_EQ(sums[chunk],
              checksum(std::as_bytes(std::span(next).subspan(chunk * kChunkSize, kChunkSize))));
  }

  op.to = old;
  op.checksums = nullptr;
  run(op);
  EXPECT_EQ(get(old, state.size()), next);
}

TEST_P(OperatorTest, AdamWKeepsMomentsInBf16) {
  Values state = random(3 * kCount);
  for (std::int64_t i = kCount; i < 3 * kCount; ++i) {
    state[i] = rounded(i < 2 * kCount ? state[i] : std::abs(state[i]), DType::bf16);
  }
  const Values gradients = random(kCount);
  std::uint16_t* const old = put(narrow_state(state));
  std::uint16_t* const copy = put(std::vector<std::uint16_t>(4 * kCount));
  AdamW op = {old,
              copy,
              put(gradients, DType::f32),
              blank(kCount, type),
              kChunks,
              kChunkSize,
              kDecayed,
              kFactors,
              put(std::vector<std::uint32_t>(4 * kChunks)),
              nullptr,
              DType::bf16};
  run(op);
  const Values wanted = reference(state, gradients);
  expect_close({copy}, {wanted.begin(), wanted.begin() + kCount});
  expect_close(op.weights, {wanted.begin(), wanted.begin() + kCount});
  expect_close(moments_in(copy), {wanted.begin() + kCount, wanted.end() - kCount});
  const Values seconds = get(moments_in(copy) + kCount, kCount);
  for (std::int64_t i = 0; i < kCount; ++i) {
    ASSERT_NEAR(seconds[i], wanted[2 * kCount + i], 0x1p-7 * seconds[i]);
  }
  const std::vector<std::uint16_t> next = get(copy, 4 * kCount);
  const std::vector<std::uint32_t> sums = get(op.checksums, 4 * kChunks);
  for (std::size_t chunk = 0; chunk < sums.size(); ++chunk) {
    EXPECT_EQ(sums[chunk],
              checksum(std::as_bytes(std::span(next).subspan(chunk * kChunkSize, kChunkSize))));
  }

  op.to = old;
  run(op);
  EXPECT_EQ(get(old, 4 * kCount), next);
  // A step that is skipped.
  op.factors = {.beta1 = 1, .beta2 = 1, .epsilon = 1};
  run(op);
  EXPECT_EQ(get(old, 4 * kCount), next);
}

TEST_P(OperatorTest, ABf16SecondMomentDecaysWithoutGradients) {
  constexpr int kSteps = 300;
  Values state = random(kCount);
  state.resize(2 * kCount, 0);
  state.resize(3 * kCount, 1.5);
  void* const live = put(narrow_state(state));
  const AdamW op = {live,
                    live,
                    put(Values(kCount), DType::f32),
                    blank(kCount, type),
                    kChunks,
                    kChunkSize,
                    kCount,
                    {1, 0.9F, 0.1F, 0.999F, 0.001F, 1e-4F, 1, 1e-8F, 1 - 1e-5F},
                    nullptr,
                    nullptr,
                    DType::bf16};
  for (int step = 0; step < kSteps; ++step) {
    run(op);
  }
  const Values seconds = get(moments_in(live) + kCount, kCount);
  EXPECT_NEAR(std::accumulate(seconds.begin(), seconds.end(), 0.0) / kCount,
              1.5 * std::pow(0.999, kSteps), 0.01);
  EXPECT_LT(std::ranges::max(seconds), 1.4);
}

TEST_P(OperatorTest, AdamWTellsOfAnyElementThatIsNotFinite) {
  const auto finds = [&](std::int64_t index, float value) {
    std::vector<float> state(3 * kCount, 1);
    state[index] = value;
    float* const live = put(state);
    std::uint32_t* const flag = put(std::vector<std::uint32_t>(1));
    run(AdamW{live, live, put(random(kCount), DType::f32), blank(kCount, type), kChunks, kChunkSize,
              kDecayed, kFactors, nullptr, flag});
    return get(flag, 1)[0] == 1;
  };
  for (const std::int64_t index : {std::int64_t{5}, 2 * kCount - 1, 2 * kCount + 77}) {
    EXPECT_FALSE(finds(index, 1e30F));
    EXPECT_TRUE(finds(index, std::numeric_limits<float>::infinity()));
    EXPECT_TRUE(finds(index, std::numeric_limits<float>::quiet_NaN()));
  }
}

}  // namespace backstay::kernels
