#pragma once

#include <vector>

#include "ckpt/layout.h"
#include "include/backstay.h"

// Its slices lie in order, each at a multiple of kSliceAlignment.
struct backstay_layout {
  static constexpr std::size_t kSliceAlignment = 64;

  void add(backstay::ckpt::Slice slice, bool must_be_finite);

  backstay::ckpt::Layout layout;
  // By slice.
  std::vector<bool> judged;
  int threads = 1;
};
