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
  expect_close({op.to}, reference(state, gradients));

  const std::vector<float> next = get(op.to, state.size());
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
