// Small fp32 matrices that stay in a core's cache, and their product. See lanes-inl.h for the
// guard.
#if defined(BACKSTAY_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BACKSTAY_PANEL_INL_H
#undef BACKSTAY_PANEL_INL_H
#else
#define BACKSTAY_PANEL_INL_H
#endif

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace backstay::kernels::cpu::HWY_NAMESPACE {

struct Panel {
  float* data;
  std::int64_t row_step;
  std::int64_t column_step = 1;

  float* row(std::int64_t index) const { return data + index * row_step; }
  Panel from(std::int64_t first_row, std::int64_t first_column = 0) const {
    return {row(first_row) + first_column * column_step, row_step, column_step};
  }
  Panel transposed() const { return {data, column_step, row_step}; }
};

// out[rows, columns] = left[rows, depth] x right[depth, columns]. Only `left` may be transposed.
// Rows come in fours, and columns in whole vectors.
struct Product {
  Panel left;
  Panel right;
  Panel out;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  bool accumulate = false;
};

// The columns from `first` on, in strips of kVectors, with a strip's sums for four rows in
// registers. Returns the first column that is left over.
template <int kVectors>
std::int64_t multiply_strips(const Product product, std::int64_t first) {
  constexpr int kRows = 4;
  for (; first + kVectors * kLanes <= product.columns; first += kVectors * kLanes) {
    for (std::int64_t top = 0; top < product.rows; top += kRows) {
      const Panel out = product.out.from(top, first);
      Real sums[kRows * kVectors];
#pragma GCC unroll 20
      for (int i = 0; i < kRows * kVectors; ++i) {
        const float* old = out.row(i / kVectors) + i % kVectors * kLanes;
        sums[i] = product.accumulate ? hn::LoadU(kReals, old) : real(0);
      }
      const float* left = product.left.row(top);
      const float* right = product.right.data + first;
      for (std::int64_t step = 0; step < product.depth; ++step) {
#pragma GCC unroll 20
        for (int i = 0; i < kRows * kVectors; ++i) {
          sums[i] = fused(real(left[i / kVectors * product.left.row_step]),
                          hn::LoadU(kReals, right + i % kVectors * kLanes), sums[i]);
        }
        left += product.left.column_step;
        right += product.right.row_step;
      }
#pragma GCC unroll 20
      for (int i = 0; i < kRows * kVectors; ++i) {
        hn::StoreU(sums[i], kReals, out.row(i / kVectors) + i % kVectors * kLanes);
      }
    }
  }
  return first;
}

HWY_NOINLINE inline void multiply(const Product& product) {
  std::int64_t first = 0;
  // More than eight sums need the 32 registers that come with AVX-512. A strip of one vector has
  // too few to keep the multipliers busy, so heads of 48 and 80 go whole.
  if constexpr (kLanes == 16) {
    first = product.columns % (4 * kLanes) == kLanes
                ? multiply_strips<5>(product, 0)
                : multiply_strips<3>(product, multiply_strips<4>(product, 0));
  }
  multiply_strips<1>(product, multiply_strips<2>(product, first));
}

}  // namespace backstay::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
