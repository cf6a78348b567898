#pragma once

#include <string>
#include <vector>

#include "ckpt/tensor_reader.h"

namespace backstay::ckpt {

// One tensor that two checkpoints don't have alike. The pointers are into their atlases.
struct Difference {
  // Null for the checkpoint that lacks it.
  const LogicalTensor* left = nullptr;
  const LogicalTensor* right = nullptr;
  // Where both have it with one type and shape: how many elements differ in any bit, and by how
  // much at most. That is NaN if one of them is.
  std::int64_t elements = 0;
  double largest = 0;
};

// In order of name. The meter counts the bytes of one side.
std::vector<Difference> diff(TensorReader& left, TensorReader& right, const Meter& meter);

}  // namespace backstay::ckpt
