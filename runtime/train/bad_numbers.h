#pragma once

#include <cstdint>
#include <span>

#include "base/error.h"
#include "runtime/rank/client.h"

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
  // Of the weights that it computed with, on the steps that check them.
  std::uint32_t weights_checksum = 0;
  std::int32_t rank_from_one = 0;
};

// Throws BadNumbers if any share is not finite, or if the ranks' weights differ. Every rank comes
// to the same verdict.
void judge(Step step, std::span<const Share> shares);

}  // namespace backstay::train
