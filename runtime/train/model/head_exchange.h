#pragma once

#include <vector>

#include "runtime/train/model/pass.h"
#include "runtime/train/model/wiring.h"

namespace backstay::train {

// Context parallelism. Outside attention a rank has all heads of a part of each sample, and inside
// it some heads of the whole sample, so every rank has the same share of the causal triangle.
class HeadExchange {
 public:
  // `sections` are the counts of heads that lie side by side in a row. Where one has fewer than
  // there are ranks, several ranks get each of its heads.
  HeadExchange(Wiring& wiring, std::vector<std::int64_t> sections);

  // The heads of a section that one rank gets.
  static std::int64_t share_of(std::int64_t heads, std::int64_t ranks) {
    return std::max<std::int64_t>(1, heads / ranks);
  }

  void to_heads(const Pass& pass, kernels::Array by_tokens, kernels::Array by_heads) const;
  // What several ranks have of one head is added up.
  void to_tokens(const Pass& pass, kernels::Array by_heads, kernels::Array by_tokens) const;

 private:
  // From a row by tokens into each rank's part of `staging_`.
  std::vector<kernels::Copy> packing(kernels::Array by_tokens) const;
  std::vector<kernels::Message> staged() const;
  std::vector<kernels::Message> placed(kernels::Array by_heads) const;

  const std::vector<std::int64_t> sections_;
  const std::int64_t ranks_;
  const std::int64_t samples_;
  const std::int64_t rows_;
  const std::int64_t head_size_;
  std::int64_t wide_ = 0;
  std::int64_t narrow_ = 0;
  kernels::Array staging_;
};

}  // namespace backstay::train
