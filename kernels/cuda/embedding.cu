#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/run.h"

namespace backstay::kernels::cuda {
namespace {

__global__ void embed(Embed op) {
  with_own_pack(op.rows, op.width, [&](std::int64_t row, Columns at) {
    at.store(at.load(op.table, op.tokens[row] * op.width), op.out, row * op.width);
  });
}

// Tokens repeat. The block of a token's first row adds up all its rows, in order, so nothing needs
// an atomic or a sort.
__global__ void embed_backward(Embed op, Array out_gradient, Array table_gradient) {
  const std::int32_t token = op.tokens[block_index()];
  bool repeated = false;
  for (std::int64_t row = thread_in_block(); row < block_index(); row += kThreads) {
    repeated |= op.tokens[row] == token;
  }
  if (__syncthreads_or(repeated) != 0) {
    return;
  }
  // A warp stays together for its ballots, even if some of its threads have no columns.
  const int lane = thread_in_block() % kWarp;
  for (std::int64_t warp_first = (thread_in_block() - lane) * kPack; warp_first < op.width;
       warp_first += kThreads * kPack) {
    const Columns at(warp_first + lane * kPack, op.width);
    Pack sum = at.load(table_gradient, token * op.width);
    for (std::int64_t top = block_index(); top < op.rows; top += kWarp) {
      const bool same = top + lane < op.rows && op.tokens[top + lane] == token;
      for (unsigned rows = __ballot_sync(kWholeWarp, same); rows != 0; rows &= rows - 1) {
        sum = sum + at.load(out_gradient, (top + __ffs(rows) - 1) * op.width);
      }
    }
    at.store(sum, table_gradient, token * op.width);
  }
}

}  // namespace

void run(const Embed& op, Queue& queue) {
  launch(embed, blocks_for(op.rows, op.width), queue, op);
}

void run(const EmbedBackward& op, Queue& queue) {
  launch(embed_backward, op.forward.rows, queue, op.forward, op.out_gradient, op.table_gradient);
}

}  // namespace backstay::kernels::cuda
