#pragma once

#include <array>
#include <memory>

#include "kernels/device.h"
#include "runtime/train/parallel/layout.h"

namespace backstay::train {

// The other ranks, as one rank's collectives see them in one generation: a communicator for each
// of its circles. The methods are Communicator's, over all of them.
class Peers {
 public:
  Peers(const ParallelLayout& layout, kernels::Device& device, const kernels::Membership& everyone);

  void connect(const kernels::Exchange& exchange);
  void synchronize(kernels::Stream& stream);
  void abort();

  // Null where the rank is alone, but never for everyone.
  kernels::Communicator* of(Circle circle) const { return by_circle_[static_cast<int>(circle)]; }

 private:
  struct Link {
    std::vector<Rank> members;
    // Null if only other ranks have this circle.
    std::unique_ptr<kernels::Communicator> communicator;
  };

  std::vector<Link> links_;
  std::array<kernels::Communicator*, kCircles> by_circle_ = {};
};

}  // namespace backstay::train
