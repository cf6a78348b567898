#pragma once

#include <array>
#include <memory>

#include "base/mapping.h"
#include "runtime/train/model/pass.h"
#include "runtime/train/options.h"

namespace backstay::train {

// Brings a rank's part of each micro-batch to its device.
class Feed {
 public:
  // `options` and `device` must outlive this. Throws InputError.
  Feed(const TrainOptions& options, kernels::Device& device);

  bool has(data::Split split) const { return datasets_[static_cast<int>(split)] != nullptr; }

  // It stays valid until the same index is loaded again, by when `stream` must have run this.
  MicroBatch load(data::Split split, std::int64_t global_batch, std::int64_t index,
                  const Seat& seat, kernels::Stream& stream);

 private:
  // Tokens, targets and row ids.
  static constexpr std::int64_t kArrays = 3;

  const TrainOptions& options_;
  std::array<std::unique_ptr<data::Dataset>, 3> datasets_;
  // All of a step's micro-batches, on the host and on the device.
  const Mapping host_;
  const std::unique_ptr<kernels::Pin> pin_;
  const std::unique_ptr<kernels::Buffer> batches_;
  std::vector<std::int32_t> tokens_;
  std::vector<std::int32_t> targets_;
};

}  // namespace backstay::train
