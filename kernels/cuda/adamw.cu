#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/run.h"

namespace backstay::kernels::cuda {
namespace {

static_assert(AdamW::kGrain % kPack == 0, "a pack's weights all decay, or none does");

__global__ void update(AdamW op) {
  const std::int64_t count = op.chunks * op.chunk_size;
  const Array from = {const_cast<float*>(op.from)};
  const Array to = {op.to};
  with_own_pack(1, count, [&](std::int64_t, Columns at) {
    AdamFactors factors = op.factors;
    factors.retained = at.first < op.decayed ? factors.retained : 1;
    Pack weights = at.load(from);
    Pack first = at.load(from, count);
    Pack second = at.load(from, 2 * count);
    const Pack gradient = at.load(op.gradient);
    for_lanes([&](int i) {
      const AdamElement next = adamw({weights[i], first[i], second[i]}, gradient[i], factors);
      if (op.not_finite != nullptr && !(poison_of(next) == 0)) {
        *op.not_finite = 1;
      }
      weights[i] = next.weight;
      first[i] = next.first_moment;
      second[i] = next.second_moment;
    });
    at.store(weights, to);
    at.store(first, to, count);
    at.store(second, to, 2 * count);
    at.store(weights, op.weights);
  });
}

}  // namespace

void run(const AdamW& op, Queue& queue) {
  launch(update, blocks_for(1, op.chunks * op.chunk_size), queue, op);
  if (op.checksums != nullptr) {
    const std::int64_t chunk_bytes = op.chunk_size * sizeof(float);
    run(Checksum{op.to, AdamW::kParts * op.chunks, chunk_bytes, op.checksums}, queue);
  }
}

}  // namespace backstay::kernels::cuda
