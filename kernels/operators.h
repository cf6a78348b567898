#pragma once

#include <cstdint>
#include <variant>

#include "base/dtype.h"

// The operators, as plain values that any device's stream runs. Every pointer is to the device's
// memory. Matrices are dense and row-major. Arithmetic is fp32 whatever the arrays hold, rounds to
// nearest even when it stores, and reduces in an order that only the shapes decide. The
// exception is a GPU's fused 16-bit attention, which rounds its probabilities to 16 bits.
namespace backstay::kernels {

// Elements of fp32, bf16 or f16. What is too large for f16 is stored as infinity. It owns nothing.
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

// Copies blocks x rows runs of `width` elements, or adds them to what is there. Both arrays have
// one type, and strides are in elements. No run of `to` overlaps another, or one of `from`.
struct Copy {
  struct Side {
    Array array;
    std::int64_t row_stride = 0;
    std::int64_t block_stride = 0;
  };
  Side from;
  Side to;
  std::int64_t width = 0;
  std::int64_t rows = 1;
  std::int64_t blocks = 1;
  bool accumulate = false;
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

// Adds each column's sum to the fp32 `totals`.
struct SumRows {
  Array values;
  Array totals;
  std::int64_t rows = 0;
  std::int64_t width = 0;
};

// How a product's operands are rounded to FP8 (e4m3) first, with a power-of-two scale for each
// block. `left` has a block for each run of kFp8Block along the depth; `right` has the same, or
// square tiles. Edge blocks are short. An element that isn't finite turns its block to NaN.
enum class Fp8 { off, runs, tiles };
constexpr std::int64_t kFp8Block = 128;

// out[rows, columns] = left[rows, depth] x right[depth, columns]. An operand marked as transposed
// is stored with its axes swapped. Both have one type; `out` has that type or fp32. No size is 0.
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
  Array bias;  // [columns], of the operands' type; optional, and never with `accumulate`
  Fp8 fp8 = Fp8::off;
};

// out[row] = scale * the sum over j of weights[row, j] * table[indices[row, j]]. A negative index
// adds nothing.
struct Gather {
  const std::int32_t* indices = nullptr;  // [rows, picks]
  Array table;
  Array out;
  std::int64_t rows = 0;
  std::int64_t width = 0;
  std::int64_t picks = 1;
  const float* weights = nullptr;  // 1 if null
  float scale = 1;
  bool accumulate = false;
};

// A backward operator carries its forward operator, whose arrays must be as that left them.
// Gradients of parameters are fp32, and are added to. This one is for one pick and no weights.
struct GatherBackward {
  Gather forward;
  Array out_gradient;
  Array table_gradient;
};

// Writes the gradient of the forward operator's weights, which is 0 for a negative index.
struct GatherWeightsBackward {
  Gather forward;
  Array out_gradient;
  float* weights_gradient = nullptr;  // [rows, picks]
};

// sum = branch + residual. `out` is the RMSNorm of each row of `sum` as stored, or its LayerNorm if
// there is a `mean`, times weight + weight_offset, plus bias. `sum` may be `branch` itself.
struct Norm {
  Array branch;
  Array residual;  // optional
  Array weight;
  Array bias;  // optional
  Array sum;
  Array out;
  float* inverse_deviation = nullptr;  // [rows]
  float* mean = nullptr;               // [rows]
  std::int64_t rows = 0;
  std::int64_t width = 0;
  float epsilon = 0;
  float weight_offset = 0;
};

// Adds to `sum_gradient`. It doesn't read the forward operator's branch, residual or out.
struct NormBackward {
  Norm forward;
  Array out_gradient;
  Array sum_gradient;
  Array weight_gradient;
  Array bias_gradient;  // if there is a bias
};

// Zeroes elements at `rate`, which is below 1, and scales the rest by 1 / (1 - rate). The choice is
// a function of the key, the row's id and the column alone, the same on all devices: see
// scalar_math.h. `out` may be `in`. It is its own backward pass.
struct Dropout {
  Array in;
  Array out;
  const std::int32_t* row_ids = nullptr;  // [rows]
  std::int64_t rows = 0;
  std::int64_t width = 0;
  float rate = 0;
  std::uint64_t key = 0;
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

// Of attention's probabilities. The choice is a function of the key, first_sample + sample,
// first_head + query head, and the two positions. A GPU's fused attention makes another choice,
// which is the same for the same members and shape.
struct AttentionDropout {
  float rate = 0;
  std::uint64_t key = 0;
  std::int64_t first_sample = 0;
  std::int64_t first_head = 0;
};

// Causal softmax attention, scaled by 1 / sqrt(size).
struct Attention {
  Array qkv;
  Heads heads;
  Array out;                     // [batch, sequence, queries, size]
  float* log_sum_exp = nullptr;  // [batch, queries, sequence]
  AttentionDropout dropout;
};

struct AttentionBackward {
  Attention forward;
  Array out_gradient;
  Array qkv_gradient;
};

// GELU is the tanh form.
enum class Curve { silu, gelu };

// out = curve(in); or, if gated, curve(gate) * up, where a row of `in` holds `width` of each.
struct Activate {
  Array in;
  Array out;
  std::int64_t rows = 0;
  std::int64_t width = 0;
  Curve curve = Curve::silu;
  bool gated = true;

  constexpr std::int64_t in_width() const { return gated ? 2 * width : width; }
};

// Replaces the forward operator's `in` by its gradient.
struct ActivateBackward {
  Activate forward;
  Array out_gradient;
};

// Chooses each row's `picks` likeliest experts, likeliest first and the lower on a tie. Whatever
// the logits, NaN too, the choices are distinct and in range.
struct Route {
  float* probabilities = nullptr;   // [rows, experts]: the logits, replaced by their softmax
  std::int32_t* choices = nullptr;  // [rows, picks]
  float* gates = nullptr;           // [rows, picks]: the chosen probabilities
  std::int64_t rows = 0;
  std::int64_t experts = 0;
  std::int64_t picks = 0;
  // Whether a row's gates are divided by their sum.
  bool normalize = true;
};

struct RouteBackward {
  Route forward;
  const float* gates_gradient = nullptr;
  // [experts]: a further gradient of every row's probabilities; optional.
  const float* balance = nullptr;
  Array logits_gradient;  // [rows, experts]; written
};

// Rows are `width` apart, and only their first `used` columns count. None gives -infinity.
struct LogSumExp {
  Array logits;
  float* out = nullptr;  // [rows]
  std::int64_t rows = 0;
  std::int64_t width = 0;
  std::int64_t used = 0;
};

// Writes each row's loss, and replaces its logits by `scale` times that loss's gradient. The
// columns from `used` on are padding, and get a gradient of 0. Where the vocabulary is split,
// `parts` holds every part's LogSumExp. A negative target is another part's, and its loss here is
// 0.
struct CrossEntropy {
  Array logits;
  const std::int32_t* targets = nullptr;
  float* losses = nullptr;
  std::int64_t rows = 0;
  std::int64_t width = 0;
  std::int64_t used = 0;
  float scale = 1;
  const float* parts = nullptr;  // [part_count, rows]
  std::int64_t part_count = 0;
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

// A state is kParts arrays of chunks * chunk_size elements, end to end and 64-byte aligned: fp32
// master weights, then first and second moments of type `moments`. `to` is `from` or doesn't
// overlap it, with the same result. `weights` gets the new master weights in its own type.
struct AdamW {
  static constexpr int kParts = 3;
  // `chunk_size` and `decayed` are multiples of this.
  static constexpr std::int64_t kGrain = 64;

  const void* from = nullptr;
  void* to = nullptr;
  Array gradient;
  Array weights;
  std::int64_t chunks = 0;
  std::int64_t chunk_size = 0;
  // Weights from this index on don't decay.
  std::int64_t decayed = 0;
  AdamFactors factors;
  // If given, gets checksum() of each run of chunk_size * size_of(moments) bytes of `to`.
  std::uint32_t* checksums = nullptr;
  // If given, is set to 1 if any element of `to` is not finite, and otherwise left alone.
  std::uint32_t* not_finite = nullptr;
  // Or bf16. The update then uses the new moments unrounded, and the second is stored with a
  // stochastic rounding that only the element's own new bits decide.
  DType moments = DType::f32;
};

// checksums[i] gets checksum() of chunk i. `data` and `chunk_bytes` are multiples of 16.
struct Checksum {
  const void* data = nullptr;
  std::int64_t chunks = 0;
  std::int64_t chunk_bytes = 0;
  std::uint32_t* checksums = nullptr;
};

using Operator = std::variant<Zero, Convert, Copy, FillNormal, Sum, SumRows, Matmul, Gather,
                              GatherBackward, GatherWeightsBackward, Norm, NormBackward, Dropout,
                              Rope, Attention, AttentionBackward, Activate, ActivateBackward, Route,
                              RouteBackward, LogSumExp, CrossEntropy, AdamW, Checksum>;

}  // namespace backstay::kernels
