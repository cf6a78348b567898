#include "kernels/cuda/operands.h"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/run.h"

// A block quantises one tile of an operand. Each thread holds a square of kPack lines in registers,
// where transposing it is free.
namespace backstay::kernels::cuda {
namespace {

// The adjacent threads that share a run along the depth.
constexpr int kAlong = kFp8Block / kPack;
static_assert(kAlong * kAlong == kThreads && kAlong <= kWarp);

struct Quantization {
  Array in;
  // The size of the axis that isn't the depth.
  std::int64_t lines;
  std::int64_t depth;
  bool depth_inside;
  bool tiled;
  // [lines, padded_depth()]: e4m3 codes, or in any other type what they are worth when scaled.
  Array out;
  float* scales;

  constexpr std::int64_t runs() const { return (depth + kFp8Block - 1) / kFp8Block; }
  constexpr std::int64_t padded_depth() const { return runs() * kFp8Block; }
  constexpr std::int64_t tiles_down() const { return (lines + kFp8Block - 1) / kFp8Block; }
  constexpr std::int64_t scale_index(std::int64_t line, std::int64_t run) const {
    return tiled ? line / kFp8Block * ((runs() + 3) / 4 * 4) + run : run * lines + line;
  }
};

struct Square {
  Pack lines[kPack];
};

// What lies past the operand's edges loads as 0.
__device__ Square load_square(const Quantization& job, std::int64_t top, std::int64_t first) {
  Square square;
  for_lanes([&](int i) {
    if (job.depth_inside && top + i < job.lines) {
      square.lines[i] = Columns(first, job.depth).load(job.in, (top + i) * job.depth);
    } else if (!job.depth_inside && first + i < job.depth) {
      const Pack across = Columns(top, job.lines).load(job.in, (first + i) * job.lines);
      for_lanes([&](int line) { square.lines[line][i] = across[line]; });
    }
  });
  return square;
}

__device__ Word largest_in(const Pack& pack) {
  Word most = 0;
  for_lanes([&](int i) { most = larger(most, magnitude_of(pack[i])); });
  return most;
}

__device__ Word largest_in_run(const Pack& pack) {
  Word most = largest_in(pack);
  for (int distance = kAlong / 2; distance > 0; distance /= 2) {
    most = larger(most, __shfl_xor_sync(kWholeWarp, most, distance));
  }
  return most;
}

__device__ Word largest_in_tile(const Square& square) {
  Word most = 0;
  for_lanes([&](int line) { most = larger(most, largest_in(square.lines[line])); });
  return reduce_block(most, [](Word left, Word right) { return larger(left, right); });
}

__device__ void store_quantized(const Quantization& job, Pack pack, float scale, std::int64_t line,
                                std::int64_t first) {
  const float inverse = 1 / scale;
  const std::int64_t start = line * job.padded_depth();
  if (job.out.type != DType::f8_e4m3) {
    for_lanes([&](int i) { pack[i] = to_fp8(pack[i], inverse).value * scale; });
    Columns(first, job.padded_depth()).store(pack, job.out, start);
    return;
  }
  std::uint64_t codes = 0;
  for_lanes([&](int i) {
    const Word code = (to_fp8(pack[i], inverse).code & 0x7f) | (bits_of(pack[i]) >> 24 & 0x80);
    codes |= std::uint64_t{code} << 8 * i;
  });
  static_cast<std::uint64_t*>(job.out.data)[(start + first) / kPack] = codes;
  if (first % kFp8Block == 0 && (!job.tiled || line % kFp8Block == 0)) {
    job.scales[job.scale_index(line, first / kFp8Block)] = scale;
  }
}

__global__ void quantize(Quantization job) {
  const std::int64_t top =
      block_index() / job.runs() * kFp8Block + thread_in_block() / kAlong * kPack;
  const std::int64_t first =
      block_index() % job.runs() * kFp8Block + thread_in_block() % kAlong * kPack;
  const Square square = load_square(job, top, first);
  const Word of_tile = job.tiled ? largest_in_tile(square) : 0;
  for_lanes([&](int i) {
    const float scale = fp8_scale(job.tiled ? of_tile : largest_in_run(square.lines[i]));
    if (top + i < job.lines) {
      store_quantized(job, square.lines[i], scale, top + i, first);
    }
  });
}

// cuBLASLt's blockwise scales are Hopper's alone, and its FP8 kernels move 16 bytes at a time.
bool has_fp8_product(const Matmul& op, int major) {
  const auto aligned = [](Array array) {
    return reinterpret_cast<std::uintptr_t>(array.data) % 16 == 0;
  };
  return major == kHopper && op.rows % 8 == 0 && op.columns % 8 == 0 && aligned(op.out) &&
         aligned(op.bias);
}

Operands quantized(Matmul op, int major, Queue& queue) {
  constexpr std::size_t kAlignment = 256;
  const bool native = has_fp8_product(op, major);
  const DType wide = op.left.type == DType::f16 ? DType::f16 : DType::bf16;
  const Array nowhere = {nullptr, native ? DType::f8_e4m3 : wide};
  Quantization jobs[] = {
      {op.left, op.rows, op.depth, !op.left_transposed, false, nowhere},
      {op.right, op.columns, op.depth, op.right_transposed, op.fp8 == Fp8::tiles, nowhere}};
  const auto data_bytes = [](const Quantization& job) {
    return round_up(job.lines * job.padded_depth() * size_of(job.out.type), kAlignment);
  };
  const auto bytes = [&](const Quantization& job) {
    return data_bytes(job) + round_up(job.lines * job.runs() * sizeof(float), kAlignment);
  };
  auto* next = static_cast<std::byte*>(queue.scratch(bytes(jobs[0]) + bytes(jobs[1])));
  for (Quantization& job : jobs) {
    job.out.data = next;
    job.scales = reinterpret_cast<float*>(next + data_bytes(job));
    next += bytes(job);
    launch(quantize, job.tiles_down() * job.runs(), queue, job);
  }
  op.left = jobs[0].out;
  op.right = jobs[1].out;
  op.depth = jobs[0].padded_depth();
  op.left_transposed = false;
  op.right_transposed = true;
  op.fp8 = native ? op.fp8 : Fp8::off;
  return {op, jobs[0].scales, jobs[1].scales};
}

}  // namespace

Operands prepare(const Matmul& op, int major, Queue& queue) {
  Operands operands = op.fp8 == Fp8::off ? Operands{op} : quantized(op, major, queue);
  Matmul& product = operands.op;
  // cuBLASLt wants another type of bias here, but an fp32 output can as well start from it.
  if (op.bias && op.out.type == DType::f32 && product.left.type != DType::f32) {
    run(Copy{{op.bias}, {op.out, op.columns}, op.columns, op.rows}, queue);
    product.bias = {};
    product.accumulate = true;
  }
  return operands;
}

}  // namespace backstay::kernels::cuda
