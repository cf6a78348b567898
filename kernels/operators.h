#pragma once

#include <cstdint>
#include <variant>

#include "base/dtype.h"

// The operators, as plain values that any device's stream runs. Every pointer is to the device's
// memory. Matrices are dense and row-major. Arithmetic is fp32 whatever the arrays hold, rounds to
// nearest even when it stores, and reduces in an order that only the shapes decide. The
// exception is a GPU's fused bf16 attention, which rounds its probabilities to bf16.
namespace backstay::kernels {

// Elements of fp32 or bf16. It owns nothing.
struct Array {
  void* data = nullptr;
  DType type = DType::f32;

  Array operator+(std::int64_t elements) const {
    return {static_cast<std::byte*>(data) + elements * size_of(type), type};
  }
  explicit operator bool() const { return data != nullptr; }
};

struct Zero {
  Array out;
  std::int64_t count = 0;
};

struct Convert {
  Array in;
  Array out;
  std::int64_t count = 0;
};

// out[i] is number `first + i` of the normally distributed sequence that `key` names.
struct FillNormal {
  Array out;
  std::int64_t count = 0;
  std::uint64_t key = 0;
  std::int64_t first = 0;
  float mean = 0;
  float deviation = 1;
};

// Adds the values, or their squares, to *total.
struct Sum {
  Array values;
  std::int64_t count = 0;
  bool squares = false;
  double* total = nullptr;
};

// out[rows, columns] = left[rows, depth] x right[depth, columns]. An operand marked as transposed
// is stored with its axes swapped. Both have one type; `out` has that type or fp32.
struct Matmul {
  Array left;
  Array right;
  Array out;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  bool left_transposed = false;
  bool right_transposed = false;
  bool accumulate = false;
};

// out[row] = table[tokens[row]].
struct Embed {
  const std::int32_t* tokens = nullptr;
  Array table;
  Array out;
  std::int64_t rows = 0;
  std::int64_t width = 0;
};

// A backward operator carries its forward operator, whose arrays must be as that left them.
// Gradients of parameters are fp32, and are added to.
struct EmbedBackward {
  Embed forward;
  Array out_gradient;
  Array table_gradient;
};

// sum = branch + residual (if there is one), and out = weight * sum / rms(sum), row by row.
struct RmsNorm {
  Array branch;
  Array residual;
  Array weight;
  Array sum;
  Array out;
  float* inverse_rms = nullptr;  // [rows]
  std::int64_t rows = 0;
  std::int64_t width = 0;
  float epsilon = 0;
};

// Adds to `sum_gradient`. It doesn't read the forward operator's branch or residual.
struct RmsNormBackward {
  RmsNorm forward;
  Array out_gradient;
  Array sum_gradient;
  Array weight_gradient;
};

// The axes of attention. A token's row holds all its query heads, then its keys, then its values.
struct Heads {
  std::int64_t batch = 0;
  std::int64_t sequence = 0;
  std::int64_t queries = 0;
  std::int64_t groups = 0;
  std::int64_t size = 0;

  constexpr std::int64_t row_width() const { return (queries + 2 * groups) * size; }
};

// Rotates elements i and i + size / 2 of each query and key in place. The inverse rotation is the
// backward pass.
struct Rope {
  Array qkv;
  Heads heads;
  Array angles;  // [sequence, size]: a position's cosines, then its sines
  bool inverse = false;
};

// Causal softmax attention, scaled by 1 / sqrt(size).
struct Attention {
  Array qkv;
  Heads heads;
  Array out;                     // [batch, sequence, queries, size]
  float* log_sum_exp = nullptr;  // [batch, queries, sequence]
};

struct AttentionBackward {
  Attention forward;
  Array out_gradient;
  Array qkv_gradient;
};

// out = silu(gate) * up, where a row of `gate_up` holds `width` of each.
struct SwiGlu {
  Array gate_up;
  Array out;
  std::int64_t rows = 0;
  std::int64_t width = 0;
};

// Replaces the forward operator's `gate_up` by its gradient.
struct SwiGluBackward {
  SwiGlu forward;
  Array out_gradient;
};

// Writes each row's loss, and replaces its logits by `scale` times that loss's gradient.
struct CrossEntropy {
  Array logits;
  const std::int32_t* targets = nullptr;
  float* losses = nullptr;
  std::int64_t rows = 0;
  std::int64_t width = 0;
  float scale = 1;
};

// One step's constants, with the bias corrections folded in.
struct AdamFactors {
  float gradient_scale = 1;
  float beta1 = 0;
  float one_minus_beta1 = 0;
  float beta2 = 0;
  float one_minus_beta2 = 0;
  float step_size = 0;   // lr / (1 - beta1^step)
  float root_scale = 0;  // 1 / sqrt(1 - beta2^step)
  float epsilon = 0;
  float retained = 1;  // 1 - lr * weight decay
};

// A state is kParts fp32 arrays of chunks * chunk_size elements, end to end and 64-byte aligned:
// master weights, first moments, second moments. `to` is `from` or doesn't overlap it, with the
// same result. `weights` gets the new master weights in its own type.
struct AdamW {
  static constexpr int kParts = 3;
  // `chunk_size` and `decayed` are multiples of this.
  static constexpr std::int64_t kGrain = 64;

  const float* from = nullptr;
  float* to = nullptr;
  Array gradient;
  Array weights;
  std::int64_t chunks = 0;
  std::int64_t chunk_size = 0;
  // Weights from this index on don't decay.
  std::int64_t decayed = 0;
  AdamFactors factors;
  // If given, gets checksum() of each of the kParts * chunks chunks of `to`.
  std::uint32_t* checksums = nullptr;
  // If given, is set to 1 if any element of `to` is not finite, and otherwise left alone.
  std::uint32_t* not_finite = nullptr;
};

// checksums[i] gets checksum() of chunk i. `data` and `chunk_bytes` are multiples of 16.
struct Checksum {
  const void* data = nullptr;
  std::int64_t chunks = 0;
  std::int64_t chunk_bytes = 0;
  std::uint32_t* checksums = nullptr;
};

using Operator = std::variant<Zero, Convert, FillNormal, Sum, Matmul, Embed, EmbedBackward, RmsNorm,
                              RmsNormBackward, Rope, Attention, AttentionBackward, SwiGlu,
                              SwiGluBackward, CrossEntropy, AdamW, Checksum>;

}  // namespace backstay::kernels
