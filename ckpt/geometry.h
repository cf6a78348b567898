#pragma once

#include <cstdint>
#include <functional>

#include "ckpt/layout.h"

// How slices of one tensor lie against each other. All slices must be valid.
namespace backstay::ckpt {

// Elements that are adjacent in two slices. Positions count from each slice's first element.
struct SharedRun {
  std::int64_t in_left;
  std::int64_t in_right;
  std::int64_t count;
};

// Visits the elements that both slices have, in order, until `visit` returns false.
void for_each_shared_run(const Slice& left, const Slice& right,
                         const std::function<bool(const SharedRun&)>& visit);

std::int64_t count_shared(const Slice& left, const Slice& right);

// The sum of a pseudo-random number for each of the slice's positions in its tensor, found without
// visiting them. Slices cover a tensor exactly once if their sums add up to the whole's.
std::uint64_t coverage_of(const Slice& slice);

}  // namespace backstay::ckpt
