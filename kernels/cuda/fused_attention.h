#pragma once

#include <memory>

#include "kernels/cuda/queue.h"
#include "kernels/operators.h"

namespace backstay::kernels::cuda {

// One stream's attention through cuDNN, with the deterministic backward pass. A shape's first use
// builds its graph.
class FusedAttention {
 public:
  // Throws InputError if cuDNN is too old for a GPU of this compute capability.
  static void check_version(int major);
  // Whether cuDNN has kernels for this type and shape on such a GPU.
  static bool covers(const Attention& op, int major);

  // `queue` must outlive it.
  explicit FusedAttention(Queue& queue);
  ~FusedAttention();

  // The arrays must be aligned to 16 bytes.
  void run(const Attention& op);
  void run(const AttentionBackward& op);

 private:
  class Graphs;
  std::unique_ptr<Graphs> graphs_;
};

}  // namespace backstay::kernels::cuda
