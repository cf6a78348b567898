#pragma once

#include "kernels/cuda/queue.h"
#include "kernels/operators.h"

// The operators that have kernels of our own. Each queues its work and returns.
namespace backstay::kernels::cuda {

void run(const Zero& op, Queue& queue);
void run(const Convert& op, Queue& queue);
void run(const FillNormal& op, Queue& queue);
void run(const Sum& op, Queue& queue);
void run(const Embed& op, Queue& queue);
void run(const EmbedBackward& op, Queue& queue);
void run(const RmsNorm& op, Queue& queue);
void run(const RmsNormBackward& op, Queue& queue);
void run(const Rope& op, Queue& queue);
void run(const SwiGlu& op, Queue& queue);
void run(const SwiGluBackward& op, Queue& queue);
void run(const CrossEntropy& op, Queue& queue);
void run(const AdamW& op, Queue& queue);
void run(const Checksum& op, Queue& queue);

// For any type and shape, without tensor cores. FusedAttention is the fast way.
void run(const Attention& op, Queue& queue);
void run(const AttentionBackward& op, Queue& queue);

}  // namespace backstay::kernels::cuda
