#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ckpt/layout.h"
#include "runtime/cli/hf_config.h"

// How a Hugging Face model's tensors are made of the trainer's.
namespace backstay::cli {

// Fills `into` with a tensor's elements from number `first` on, in row-major order.
using Elements =
    std::function<void(const ckpt::LogicalTensor&, std::int64_t first, std::span<float> into)>;

// Their tensor is ours, one after another, and then perhaps transposed.
struct Counterpart {
  ckpt::LogicalTensor theirs;
  std::vector<ckpt::LogicalTensor> ours;
  bool transposed = false;

  // Both take bounded memory, whatever the tensors' sizes.
  void read_theirs(const Elements& source, std::int64_t first, std::span<float> into) const;
  void read_ours(const Elements& source, const ckpt::LogicalTensor& part, std::int64_t first,
                 std::span<float> into) const;
};

// Transformers 5 can also save all of a layer's experts as one tensor: `stacked_experts`.
std::vector<Counterpart> counterparts_of(const HfModel& model, bool stacked_experts = false);

}  // namespace backstay::cli
