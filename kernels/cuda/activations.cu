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

__global__ void swiglu_forward(SwiGlu op) {
  with_own_pack(op.rows, op.width, [&](std::int64_t row, Columns at) {
    const Pack gate = at.load(op.gate_up, 2 * row * op.width);
    const Pack up = at.load(op.gate_up, (2 * row + 1) * op.width);
    Pack out;
    for_lanes([&](int i) { out[i] = swiglu(gate[i], up[i]); });
    at.store(out, op.out, row * op.width);
  });
}

__global__ void swiglu_backward(SwiGlu op, Array out_gradient) {
  with_own_pack(op.rows, op.width, [&](std::int64_t row, Columns at) {
    Pack gate = at.load(op.gate_up, 2 * row * op.width);
    Pack up = at.load(op.gate_up, (2 * row + 1) * op.width);
    const Pack from = at.load(out_gradient, row * op.width);
    for_lanes([&](int i) {
      const RealPair gradients = swiglu_gradients(gate[i], up[i], from[i]);
      gate[i] = gradients.first;
      up[i] = gradients.second;
    });
    at.store(gate, op.gate_up, 2 * row * op.width);
    at.store(up, op.gate_up, (2 * row + 1) * op.width);
  });
}

// A block reads its row once for the softmax's total, and once more to replace it.
__global__ void cross_entropy(CrossEntropy op) {
  const std::int64_t row = block_index() * op.width;
  const std::int64_t target = op.targets[block_index()];
  const float wanted = load_one(op.logits, row + target);
  Powers own;
  for_columns(op.width, [&](Columns at) {
    Pack logits = at.load(op.logits, row);
    float most = -INFINITY;
    for_lanes([&](int i) {
      logits[i] = i < at.count ? logits[i] : -INFINITY;
      most = fmaxf(most, logits[i]);
    });
    own.raise_to(most);
    for_lanes([&](int i) { own.add(logits[i]); });
  });
  const Powers all = own.in_block();
  if (thread_in_block() == 0) {
    op.losses[block_index()] = log(all.total) + (all.most - wanted);
  }
  const float factor = op.scale / all.total;
  for_columns(op.width, [&](Columns at) {
    Pack pack = at.load(op.logits, row);
    for_lanes([&](int i) {
      pack[i] = (exp(pack[i] - all.most) - (at.first + i == target ? all.total : 0)) * factor;
    });
    at.store(pack, op.logits, row);
  });
}

}  // namespace

void run(const Rope& op, Queue& queue) {
  launch(rope, blocks_for(turned_heads(op.heads), op.heads.size / 2), queue, op);
}

void run(const SwiGlu& op, Queue& queue) {
  launch(swiglu_forward, blocks_for(op.rows, op.width), queue, op);
}

void run(const SwiGluBackward& op, Queue& queue) {
  launch(swiglu_backward, blocks_for(op.forward.rows, op.forward.width), queue, op.forward,
         op.out_gradient);
}

void run(const CrossEntropy& op, Queue& queue) {
  launch(cross_entropy, op.rows, queue, op);
}

}  // namespace backstay::kernels::cuda
