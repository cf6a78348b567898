#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <random>
#include <tuple>
#include <vector>

#include "tests/kernels/emulation/cuda_fp16.h"
#include "tests/kernels/test_devices.h"

namespace backstay {

inline void PrintTo(DType type, std::ostream* out) {
  *out << name_of(type);
}

}  // namespace backstay

namespace backstay::kernels {

using Values = std::vector<double>;

// Rounds to nearest even by arithmetic, unlike the kernels' work on bits. `least` is the exponent
// of the least normal number.
inline double rounded_to(double value, int fraction_bits, int least) {
  const int exponent = std::isnormal(value) ? std::max(std::ilogb(value), least) : 0;
  return std::ldexp(std::nearbyint(std::ldexp(value, fraction_bits - exponent)),
                    exponent - fraction_bits);
}

inline double rounded(double value, DType type) {
  if (type == DType::f16) {
    return std::abs(value) >= 65520 ? value * INFINITY : rounded_to(value, 10, -14);
  }
  return type == DType::f32 ? static_cast<float>(value) : rounded_to(value, 7, -126);
}

// A device's stream, and arrays that reach the host only through it.
class Bench {
 public:
  void open(const std::string& name) {
    device_ = open_test_device(name);
    stream_ = device_->create_stream(Urgency::normal);
  }

  Device& device() const { return *device_; }
  void run(const Operator& op) { stream_->run(op); }

  // Followed by a guard that check_guards() looks at.
  template <class Element>
  Element* put(const std::vector<Element>& values) {
    std::string bytes(text_of(std::as_bytes(std::span(values))));
    bytes += kGuard;
    auto* data = static_cast<char*>(buffers_.emplace_back(device_->allocate(bytes.size()))->data());
    stream_->upload(bytes_of(bytes), data);
    stream_->synchronize();
    guards_.push_back(data + bytes.size() - kGuard.size());
    return reinterpret_cast<Element*>(data);
  }

  template <class Element>
  std::vector<Element> get(const Element* data, std::size_t count) {
    std::vector<Element> values(count);
    stream_->download(data, std::as_writable_bytes(std::span(values)));
    stream_->synchronize();
    return values;
  }

  Array put(const Values& values, DType type) {
    if (type == DType::f32) {
      return {put(std::vector<float>(values.begin(), values.end())), type};
    }
    std::vector<std::uint16_t> halves(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto value = static_cast<float>(rounded(values[i], type));
      halves[i] =
          type == DType::f16 ? __float2half_rn(value) : std::bit_cast<std::uint32_t>(value) >> 16;
    }
    return {put(halves), type};
  }

  Values get(Array array, std::size_t count) {
    if (array.type == DType::f32) {
      const auto floats = get(static_cast<const float*>(array.data), count);
      return {floats.begin(), floats.end()};
    }
    Values values;
    for (const std::uint32_t half : get(static_cast<const std::uint16_t*>(array.data), count)) {
      values.push_back(array.type == DType::f16 ? __half2float(half)
                                                : std::bit_cast<float>(half << 16));
    }
    return values;
  }

  void check_guards() {
    for (const char* guard : guards_) {
      const std::vector<char> found = get(guard, kGuard.size());
      EXPECT_EQ(std::string(found.begin(), found.end()), kGuard) << "written past an array's end";
    }
  }

 private:
  static constexpr std::string_view kGuard = "nothing may write here";

  std::unique_ptr<Device> device_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::unique_ptr<Stream> stream_;
  std::vector<const char*> guards_;
};

// Runs on every device present, in each precision.
class OperatorTest : public testing::TestWithParam<std::tuple<std::string, DType>>, public Bench {
 protected:
  void SetUp() override {
    if (const std::string why = why_absent(std::get<0>(GetParam())); !why.empty()) {
      GTEST_SKIP() << why;
    }
    open(std::get<0>(GetParam()));
  }
  void TearDown() override { check_guards(); }

  // Normal numbers that the type holds exactly, from a fixed seed.
  Values random(std::size_t count, double deviation = 1) {
    std::normal_distribution normal(0.0, deviation);
    Values values(count);
    for (double& value : values) {
      value = rounded(normal(generator_), type);
    }
    return values;
  }

  // An output that shows any element left unwritten.
  Array blank(std::size_t count, DType of) { return put(Values(count, NAN), of); }
  float* blank_floats(std::size_t count) { return put(std::vector<float>(count, NAN)); }

  // Allows for one rounding to the array's type, and for fp32 error on the scale of all values.
  void expect_close(Array actual, const Values& expected, double slack = 1e-5) {
    double squares = 0;
    for (const double value : expected) {
      squares += value * value;
    }
    const double floor = slack * (std::sqrt(squares / expected.size()) + 0.01);
    const double rounding = actual.type == DType::bf16  ? 0x1p-8
                            : actual.type == DType::f16 ? 0x1p-11
                                                        : 0x1p-20;
    const Values found = get(actual, expected.size());
    for (std::size_t i = 0; i < expected.size(); ++i) {
      ASSERT_NEAR(found[i], expected[i], floor + rounding * std::abs(expected[i])) << "at " << i;
    }
  }

  const DType type = std::get<1>(GetParam());
  // They truncate where they add, and fused attention rounds its probabilities for them.
  const bool tensor_cores = std::get<0>(GetParam()) == "cuda" && type != DType::f32;

 private:
  std::mt19937_64 generator_{1};
};

#define BACKSTAY_ON_EVERY_DEVICE(suite)                                                            \
  INSTANTIATE_TEST_SUITE_P(Devices, suite,                                                         \
                           testing::Combine(testing::Values("cpu", "cuda", "emulated"),            \
                                            testing::Values(DType::f32, DType::bf16, DType::f16)), \
                           [](const auto& info) {                                                  \
                             return fmt::format("{}_{}", std::get<0>(info.param),                  \
                                                name_of(std::get<1>(info.param)));                 \
                           })

}  // namespace backstay::kernels
