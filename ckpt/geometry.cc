#include "ckpt/geometry.h"

#include <algorithm>
#include <array>

namespace backstay::ckpt {
namespace {

// The box that two slices' boxes share, as rows of elements that are adjacent in both.
class SharedRows {
 public:
  SharedRows(const Slice& left, const Slice& right) : axes_(left.box_shape.size()) {
    bool adjacent = true;
    for (std::size_t axis = axes_; axis-- > 0 && rows_ > 0;) {
      start_[axis] = std::max(left.box_start[axis], right.box_start[axis]);
      const std::int64_t length = std::min(left.box_start[axis] + left.box_shape[axis],
                                           right.box_start[axis] + right.box_shape[axis]) -
                                  start_[axis];
      rows_along_[axis] = adjacent ? 1 : length;
      length_ *= adjacent ? length : 1;
      rows_ = length > 0 ? rows_ * rows_along_[axis] : 0;
      adjacent = adjacent && length == left.box_shape[axis] && length == right.box_shape[axis];
    }
  }

  std::int64_t rows() const { return rows_; }
  std::int64_t length() const { return length_; }

  // Where a row starts in a slice. It may lie outside the slice's range of its box.
  std::int64_t position(std::int64_t row, const Slice& slice) const {
    std::int64_t in_box = 0;
    std::int64_t stride = 1;
    for (std::size_t axis = axes_; axis-- > 0; stride *= slice.box_shape[axis]) {
      in_box += (start_[axis] + row % rows_along_[axis] - slice.box_start[axis]) * stride;
      row /= rows_along_[axis];
    }
    return in_box - slice.first;
  }

  // The first row that doesn't end before the slice begins.
  std::int64_t first_row_in(const Slice& slice) const {
    std::int64_t low = 0;
    for (std::int64_t high = slice.first == 0 ? 0 : rows_; low < high;) {
      const std::int64_t middle = low + (high - low) / 2;
      if (position(middle, slice) + length_ > 0) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

 private:
  std::size_t axes_;
  std::array<std::int64_t, kMostAxes> start_;
  std::array<std::int64_t, kMostAxes> rows_along_;
  std::int64_t rows_ = 1;
  std::int64_t length_ = 1;
};

// An element weighs the product of one number for each of its coordinates. This is the sum of an
// axis's numbers below `coordinate`, so that any range's sum is one subtraction.
std::uint64_t weight_below(std::size_t axis, std::int64_t coordinate) {
  std::uint64_t bits = coordinate * kMostAxes + axis + 1;
  for (const std::uint64_t odd : {0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93, 0xA0761D6478BD642F}) {
    bits *= odd;
    bits ^= bits >> 31;
  }
  return bits;
}

// The weight of the first `count` elements of the slice's box, which must not be empty.
std::uint64_t weight_of_first(const Slice& slice, std::int64_t count) {
  std::uint64_t part = 0;
  std::uint64_t all = 1;
  for (std::size_t axis = slice.box_shape.size(); axis-- > 0; count /= slice.box_shape[axis]) {
    const std::int64_t start = slice.box_start[axis];
    const std::int64_t at = start + count % slice.box_shape[axis];
    const std::uint64_t before_box = weight_below(axis, start);
    const std::uint64_t before_at = weight_below(axis, at);
    part = (before_at - before_box) * all + (weight_below(axis, at + 1) - before_at) * part;
    all *= weight_below(axis, start + slice.box_shape[axis]) - before_box;
  }
  return count > 0 ? all : part;
}

}  // namespace

void for_each_shared_run(const Slice& left, const Slice& right,
                         const std::function<bool(const SharedRun&)>& visit) {
  const SharedRows shared(left, right);
  for (std::int64_t row = std::max(shared.first_row_in(left), shared.first_row_in(right));
       row < shared.rows(); ++row) {
    const std::int64_t in_left = shared.position(row, left);
    const std::int64_t in_right = shared.position(row, right);
    const std::int64_t begin = std::max({std::int64_t{0}, -in_left, -in_right});
    const std::int64_t end =
        std::min({shared.length(), left.count - in_left, right.count - in_right});
    if (end <= 0 || (begin < end && !visit({in_left + begin, in_right + begin, end - begin}))) {
      return;
    }
  }
}

std::int64_t count_shared(const Slice& left, const Slice& right) {
  std::int64_t count = 0;
  for_each_shared_run(left, right, [&](const SharedRun& run) {
    count += run.count;
    return true;
  });
  return count;
}

std::uint64_t coverage_of(const Slice& slice) {
  if (slice.count == 0) {
    return 0;
  }
  const std::uint64_t before = slice.first == 0 ? 0 : weight_of_first(slice, slice.first);
  return weight_of_first(slice, slice.first + slice.count) - before;
}

}  // namespace backstay::ckpt
