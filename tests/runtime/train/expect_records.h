#pragma once

#include <gtest/gtest.h>

#include <cmath>

#include "tests/runtime/train/local_job.h"

namespace backstay::train {

inline void expect_identical(const std::vector<StepRecord>& left,
                             const std::vector<StepRecord>& right) {
  EXPECT_EQ(left.back().loss, right.back().loss);
  EXPECT_TRUE(left.back().state == right.back().state);
}

inline void expect_near(const Tensors& left, const Tensors& right, double error) {
  ASSERT_EQ(left.size(), right.size());
  for (const auto& [name, values] : left) {
    // Softmax ignores it, so its gradient is nothing but rounding.
    if (name.ends_with("k_proj.bias")) {
      continue;
    }
    double apart = 0;
    double size = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      apart += std::pow(values[i] - right.at(name)[i], 2);
      size += std::pow(values[i], 2);
    }
    EXPECT_LE(std::sqrt(apart), error * std::sqrt(size)) << name;
  }
}

}  // namespace backstay::train
