#pragma once

#include <vector>

#include "runtime/train/model/pass.h"
#include "runtime/train/model/routing.h"
#include "runtime/train/model/wiring.h"

namespace backstay::train {

// Expert parallelism: takes rows that are in order of their experts to the ranks that have those
// experts, and back.
class Dispatch {
 public:
  explicit Dispatch(Wiring& wiring);

  // Learns how many rows every rank has for this one's experts, and returns their runs. Waits for
  // the stream. `routing` must stay as it is while the methods below are used.
  std::vector<kernels::Window> agree(const Pass& pass, const Routing& routing);

  // The runs' padding gets zeros.
  void to_experts(const Pass& pass, kernels::Array routed, kernels::Array arrived) const;
  void from_experts(const Pass& pass, kernels::Array arrived, kernels::Array routed) const;

 private:
  struct Parcel {
    std::int64_t peer = 0;
    std::int64_t first_row = 0;
    std::int64_t rows = 0;
  };

  std::vector<kernels::Message> messages(const std::vector<Parcel>& parcels,
                                         kernels::Array array) const;

  const std::int64_t ranks_;
  const std::int64_t rank_;
  const std::int64_t experts_;
  const std::int64_t hidden_;
  const std::int64_t most_rows_;
  const kernels::Array counts_;
  std::vector<Parcel> leaving_;
  std::vector<Parcel> arriving_;
  std::vector<kernels::Window> padding_;
};

}  // namespace backstay::train
