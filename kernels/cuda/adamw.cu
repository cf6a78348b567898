#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/run.h"

namespace backstay::kernels::cuda {
namespace {

static_assert(AdamW::kGrain % kPack == 0, "a pack's weights all decay, or none does");

__global__ void update(AdamW op) {
  const std::int64_t count = op.chunks * op.chunk_size;
  const Array from = {const_cast<void*>(op.from)};
  const Array to = {op.to};
  const Array old_moments = {static_cast<float*>(from.data) + count, op.moments};
  const Array moments = {static_cast<float*>(to.data) + count, op.moments};
  with_own_pack(1, count, [&](std::int64_t, Columns at) {
    AdamFactors factors = op.factors;
    factors.retained = at.first < op.decayed ? factors.retained : 1;
    Pack weights = at.load(from);
    Pack first = at.load(old_moments);
    Pack second = at.load(old_moments, count);
    const Pack gradient = at.load(op.gradient);
    for_lanes([&](int i) {
      AdamElement next = adamw({weights[i], first[i], second[i]}, gradient[i], factors);
      if (op.moments == DType::bf16) {
        next.second_moment = dithered_second_moment(next);
      }
      if (op.not_finite != nullptr && !(poison_of(next) == 0)) {
        *op.not_finite = 1;
      }
      weights[i] = next.weight;
      first[i] = next.first_moment;
      second[i] = next.second_moment;
    });
    at.store(weights, to);
    at.store(first, moments);
    at.store(second, moments, count);
    at.store(weights, op.weights);
  });
}

}  // namespace

void run(const AdamW& op, Queue& queue) {
  launch(update, blocks_for(1, op.chunks * op.chunk_size), queue, op);
  if (op.checksums != nullptr) {
    const std::int64_t size = size_of(op.moments);
    const std::int64_t runs = (2 + sizeof(float) / size) * op.chunks;
    run(Checksum{op.to, runs, op.chunk_size * size, op.checksums}, queue);
  }
}

}  // namespace backstay::kernels::cuda
