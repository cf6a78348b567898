#pragma once

#include <functional>
#include <span>

#include "kernels/operators.h"

// The operators on the CPU. Each returns when its work is done.
namespace backstay::kernels::cpu {

void run(const Zero& op);
void run(const Convert& op);
void run(const Copy& op);
void run(const FillNormal& op);
void run(const Sum& op);
void run(const SumRows& op);
void run(const Matmul& op);
void run(const Gather& op);
void run(const GatherBackward& op);
void run(const GatherWeightsBackward& op);
void run(const Norm& op);
void run(const NormBackward& op);
void run(const Dropout& op);
void run(const Rope& op);
void run(const Attention& op);
void run(const AttentionBackward& op);
void run(const Activate& op);
void run(const ActivateBackward& op);
void run(const Route& op);
void run(const RouteBackward& op);
void run(const LogSumExp& op);
void run(const CrossEntropy& op);
void run(const AdamW& op);
void run(const Checksum& op);

// On the calling thread alone: out[i] = in[i], and sum[i] += addend[i].
void copy(Array in, Array out, std::int64_t count);
void add(Array addend, Array sum, std::int64_t count);

// Adds to each of `totals` a sum over rows, in an order that the threads don't affect. share(row,
// part) adds one row's terms to `part`, which has `width` floats for each total.
void add_up_rows(std::int64_t rows, std::int64_t width, std::span<const Array> totals,
                 const std::function<void(std::int64_t, float*)>& share);

}  // namespace backstay::kernels::cpu
