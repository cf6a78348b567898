#pragma once

#include "kernels/cuda/queue.h"
#include "kernels/operators.h"

// The operators that have kernels of our own. Each queues its work and returns.
namespace backstay::kernels::cuda {

void run(const Zero& op, Queue& queue);
void run(const Convert& op, Queue& queue);
void run(const Copy& op, Queue& queue);
void run(const FillNormal& op, Queue& queue);
void run(const Sum& op, Queue& queue);
void run(const SumRows& op, Queue& queue);
void run(const Gather& op, Queue& queue);
void run(const GatherBackward& op, Queue& queue);
void run(const GatherWeightsBackward& op, Queue& queue);
void run(const Norm& op, Queue& queue);
void run(const NormBackward& op, Queue& queue);
void run(const Dropout& op, Queue& queue);
void run(const Rope& op, Queue& queue);
void run(const Activate& op, Queue& queue);
void run(const ActivateBackward& op, Queue& queue);
void run(const Route& op, Queue& queue);
void run(const RouteBackward& op, Queue& queue);
void run(const LogSumExp& op, Queue& queue);
void run(const CrossEntropy& op, Queue& queue);
void run(const AdamW& op, Queue& queue);
void run(const Checksum& op, Queue& queue);

// For any type and shape, without tensor cores. FusedAttention is the fast way.
void run(const Attention& op, Queue& queue);
void run(const AttentionBackward& op, Queue& queue);

// Without the queue's scratch memory, and slower on many rows.
void sum_few_rows(const SumRows& op, Queue& queue);
// Unlike an upload, it never waits for the stream.
void store_number(std::uint64_t value, std::uint64_t* to, Queue& queue);

}  // namespace backstay::kernels::cuda
