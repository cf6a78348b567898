#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/run.h"

namespace backstay::kernels::cuda {
namespace {

constexpr std::int64_t turned_heads(const Heads& heads) {
  return heads.batch * heads.sequence * (heads.queries + heads.groups);
}

__global__ void rope(Rope op) {
  const Heads& heads = op.heads;
  const std::int64_t half = heads.size / 2;
  with_own_pack(turned_heads(heads), half, [&](std::int64_t index, Columns at) {
    const std::int64_t token = index / (heads.queries + heads.groups);
    const std::int64_t head = index % (heads.queries + heads.groups);
    const std::int64_t start = token * heads.row_width() + head * heads.size;
    const std::int64_t angles = token % heads.sequence * heads.size;
    const Pack cosines = at.load(op.angles, angles);
    const Pack sines = at.load(op.angles, angles + half);
    Pack first = at.load(op.qkv, start);
    Pack second = at.load(op.qkv, start + half);
    for_lanes([&](int i) {
      const RealPair turned =
          rotate(first[i], second[i], cosines[i], op.inverse ? -sines[i] : sines[i]);
      first[i] = turned.first;
      second[i] = turned.second;
    });
    at.store(first, op.qkv, start);
    at.store(second, op.qkv, start + half);
  });
}

__global__ void activate_forward(Activate op) {
  with_own_pack(op.rows, op.width, [&](std::int64_t row, Columns at) {
    const std::int64_t start = row * op.in_width();
    const Pack gate = at.load(op.in, start);
    const Pack up = op.gated ? at.load(op.in, start + op.width) : Pack();
    Pack out;
    for_lanes([&](int i) { out[i] = activate(op.curve, gate[i], op.gated ? up[i] : 1); });
    at.store(out, op.out, row * op.width);
  });
}

__global__ void activate_backward(Activate op, Array out_gradient) {
  with_own_pack(op.rows, op.width, [&](std::int64_t row, Columns at) {
    const std::int64_t start = row * op.in_width();
    Pack gate = at.load(op.in, start);
    Pack up = op.gated ? at.load(op.in, start + op.width) : Pack();
    const Pack from = at.load(out_gradient, row * op.width);
    for_lanes([&](int i) {
      const RealPair gradients =
          activation_gradients(op.curve, gate[i], op.gated ? up[i] : 1, from[i]);
      gate[i] = gradients.first;
      up[i] = gradients.second;
    });
    at.store(gate, op.in, start);
    if (op.gated) {
      at.store(up, op.in, start + op.width);
    }
  });
}

__global__ void dropout(Dropout op) {
  with_own_pack(op.rows, op.width, [&](std::int64_t row, Columns at) {
    const Mask mask = mask_of(op.rate, op.key, op.row_ids[row]);
    Pack pack = at.load(op.in, row * op.width);
    for_lanes([&](int i) { pack[i] = drop(mask, at.first + i, pack[i]); });
    at.store(pack, op.out, row * op.width);
  });
}

}  // namespace

void run(const Rope& op, Queue& queue) {
  launch(rope, blocks_for(turned_heads(op.heads), op.heads.size / 2), queue, op);
}

void run(const Activate& op, Queue& queue) {
  launch(activate_forward, blocks_for(op.rows, op.width), queue, op);
}

void run(const ActivateBackward& op, Queue& queue) {
  launch(activate_backward, blocks_for(op.forward.rows, op.forward.width), queue, op.forward,
         op.out_gradient);
}

void run(const Dropout& op, Queue& queue) {
  launch(dropout, blocks_for(op.rows, op.width), queue, op);
}

}  // namespace backstay::kernels::cuda
