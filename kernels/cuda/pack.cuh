#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/cuda/block.cuh"

// A thread works on eight adjacent elements, which move in 16-byte accesses. A row's tail, and a
// row that isn't aligned, move one element at a time.
namespace backstay::kernels::cuda {

constexpr int kPack = 8;

struct Pack {
  float values[kPack] = {};

  __device__ float& operator[](int lane) { return values[lane]; }
  __device__ float operator[](int lane) const { return values[lane]; }
};

// Unrolled, so that packs stay in registers.
template <class Body>
__device__ void for_lanes(Body body) {
#pragma unroll
  for (int lane = 0; lane < kPack; ++lane) {
    body(lane);
  }
}

__device__ inline Word to_half(float value, DType type) {
  return type == DType::bf16 ? __bfloat16_as_ushort(__float2bfloat16_rn(value))
                             : __half_as_ushort(__float2half_rn(value));
}

__device__ inline float from_half(std::uint16_t half, DType type) {
  return type == DType::bf16 ? from_bits(Word{half} << 16) : __half2float(__ushort_as_half(half));
}

// What reading back a stored value would give.
__device__ inline float rounded(float value, DType type) {
  return type == DType::f32 ? value : from_half(to_half(value, type), type);
}

__device__ inline float load_one(Array array, std::int64_t index) {
  if (array.type == DType::f32) {
    return static_cast<const float*>(array.data)[index];
  }
  return from_half(static_cast<const std::uint16_t*>(array.data)[index], array.type);
}

__device__ inline void store_one(float value, Array array, std::int64_t index) {
  if (array.type == DType::f32) {
    static_cast<float*>(array.data)[index] = value;
  } else {
    static_cast<std::uint16_t*>(array.data)[index] = to_half(value, array.type);
  }
}

// The columns of a row that one thread handles. Lanes past the row's end load as 0.
class Columns {
 public:
  __device__ Columns(std::int64_t first, std::int64_t width)
      : first(first), count(width - first < kPack ? width - first : kPack) {}

  // `row` is the index in the array of the row's first element.
  __device__ Pack load(Array array, std::int64_t row = 0) const {
    Pack pack;
    const auto* const wide = static_cast<const uint4*>(wide_address(array, row));
    if (wide == nullptr) {
      for_lanes([&](int i) { pack[i] = i < count ? load_one(array, row + first + i) : 0; });
    } else if (array.type == DType::f32) {
      const uint4 low = wide[0];
      const uint4 high = wide[1];
      const Word words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
      for_lanes([&](int i) { pack[i] = from_bits(words[i]); });
    } else {
      const uint4 all = wide[0];
      const Word pairs[] = {all.x, all.y, all.z, all.w};
      for_lanes([&](int i) { pack[i] = from_half(pairs[i / 2] >> i % 2 * 16, array.type); });
    }
    return pack;
  }

  __device__ void store(const Pack& pack, Array array, std::int64_t row = 0) const {
    auto* const wide = static_cast<uint4*>(wide_address(array, row));
    if (wide == nullptr) {
      for_lanes([&](int i) {
        if (i < count) {
          store_one(pack[i], array, row + first + i);
        }
      });
    } else if (array.type == DType::f32) {
      const auto bits = [&](int i) { return bits_of(pack[i]); };
      wide[0] = uint4{bits(0), bits(1), bits(2), bits(3)};
      wide[1] = uint4{bits(4), bits(5), bits(6), bits(7)};
    } else {
      const auto pair = [&](int i) {
        return to_half(pack[i], array.type) | to_half(pack[i + 1], array.type) << 16;
      };
      wide[0] = uint4{pair(0), pair(2), pair(4), pair(6)};
    }
  }

  const std::int64_t first;
  // Not positive for columns that lie past the row's end.
  const int count;

 private:
  __device__ void* wide_address(Array array, std::int64_t row) const {
    char* const address =
        static_cast<char*>(array.data) + (row + first) * (array.type == DType::f32 ? 4 : 2);
    const bool aligned = reinterpret_cast<std::uintptr_t>(address) % sizeof(uint4) == 0;
    return count == kPack && aligned ? address : nullptr;
  }
};

__device__ inline Pack operator+(Pack left, const Pack& right) {
  for_lanes([&](int i) { left[i] += right[i]; });
  return left;
}

// For kernels in which a block shares a row. A thread gets the same columns on every call.
template <class Body>
__device__ void for_columns(std::int64_t width, Body body) {
  for (std::int64_t first = thread_in_block() * kPack; first < width; first += kThreads * kPack) {
    body(Columns(first, width));
  }
}

// For kernels in which a thread has one pack of a matrix: how many blocks that takes.
inline std::int64_t blocks_for(std::int64_t rows, std::int64_t width) {
  return divide_up(rows * divide_up(width, kPack), kThreads);
}

// Calls body(row, columns) for this thread's pack, if it has one.
template <class Body>
__device__ void with_own_pack(std::int64_t rows, std::int64_t width, Body body) {
  const std::int64_t packs = (width + kPack - 1) / kPack;
  const std::int64_t index = block_index() * kThreads + thread_in_block();
  if (index < rows * packs) {
    body(index / packs, Columns(index % packs * kPack, width));
  }
}

}  // namespace backstay::kernels::cuda
