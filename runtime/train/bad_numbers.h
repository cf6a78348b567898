#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/error.h"
#include "runtime/rank/client.h"
#include "runtime/train/parallel/layout.h"

namespace backstay::train {

// A step whose numbers can't be trusted. Nothing of it is published.
class BadNumbers : public Error {
 public:
  explicit BadNumbers(rank::Rejection why) : Error("{}", why.reason), rejection(std::move(why)) {}

  rank::Rejection rejection;
};

// What each rank tells the others of its part of a step. All zeros if it never came.
struct Share {
  double loss = 0;
  double squared_gradients = 0;
  // Of the weights that it computed with, by their circle of holders, on the steps that check them.
  std::array<std::uint32_t, kKindsOfHolders> weights_checksums = {};
  std::int32_t rank_from_one = 0;
};

// Throws BadNumbers if a loss is not finite, or a gradient unless that `may_overflow`, or if the
// holders of any weights differ on them. `shares` are in order of rank, and every rank comes to the
// same verdict.
void judge(Step step, const ParallelLayout& layout, std::span<const Share> shares,
           bool may_overflow);

}  // namespace backstay::train
