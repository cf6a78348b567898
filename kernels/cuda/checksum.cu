#include "kernels/cuda/block.cuh"
#include "kernels/cuda/run.h"

// CRC-32C is linear: but for its inversions, it is the sum of each word times x to the number of
// bits from that word's start to the chunk's end, modulo the polynomial. So a block's threads read
// adjacent 16-byte vectors, and each sums its own by Horner's rule. A word's top bit stands for 1.
namespace backstay::kernels::cuda {
namespace {

constexpr Word kPolynomial = 0x82f63b78;
constexpr int kVectorBits = 128;

__host__ __device__ constexpr Word multiply(Word left, Word right) {
  Word product = 0;
  for (int bit = 31; bit >= 0; --bit) {
    product ^= (left >> bit & 1) * right;
    right = right >> 1 ^ (right & 1) * kPolynomial;
  }
  return product;
}

__host__ __device__ constexpr Word x_to_the(int exponent) {
  Word power = Word{1} << 31;
  for (Word square = Word{1} << 30; exponent > 0; exponent /= 2) {
    power = exponent % 2 == 1 ? multiply(power, square) : power;
    square = multiply(square, square);
  }
  return power;
}

constexpr Word kPastWord = x_to_the(32);
constexpr Word kPastRound = x_to_the(kThreads * kVectorBits);

__global__ void checksum_chunk(Checksum op) {
  static_assert(kThreads == 256, "each thread fills one byte's entries");
  __shared__ Word products[4][256];
  for (int byte = 0; byte < 4; ++byte) {
    products[byte][thread_in_block()] = multiply(word(thread_in_block()) << 8 * byte, kPastRound);
  }
  __syncthreads();
  const auto past_round = [&](Word sum) {
    return products[0][sum & 255] ^ products[1][sum >> 8 & 255] ^ products[2][sum >> 16 & 255] ^
           products[3][sum >> 24];
  };

  const std::int64_t vectors = op.chunk_bytes / sizeof(uint4);
  const uint4* const chunk = static_cast<const uint4*>(op.data) + block_index() * vectors;
  uint4 sums = {0, 0, 0, 0};
  int vectors_after = 0;
  for (std::int64_t index = thread_in_block(); index < vectors; index += kThreads) {
    const uint4 next = chunk[index];
    sums = {past_round(sums.x) ^ (index == 0 ? ~next.x : next.x), past_round(sums.y) ^ next.y,
            past_round(sums.z) ^ next.z, past_round(sums.w) ^ next.w};
    vectors_after = vectors - 1 - index;
  }
  Word own = multiply(sums.x, kPastWord) ^ sums.y;
  own = multiply(own, kPastWord) ^ sums.z;
  own = multiply(own, kPastWord) ^ sums.w;
  own = multiply(own, x_to_the(32 + vectors_after * kVectorBits));
  const Word all = reduce_block(own, [](Word left, Word right) { return left ^ right; });
  if (thread_in_block() == 0) {
    op.checksums[block_index()] = ~all;
  }
}

}  // namespace

void run(const Checksum& op, Queue& queue) {
  launch(checksum_chunk, op.chunks, queue, op);
}

}  // namespace backstay::kernels::cuda
