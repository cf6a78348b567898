#pragma once

#include "kernels/operators.h"

// The operators on the CPU. Each returns when its work is done.
namespace backstay::kernels::cpu {

void run(const Zero& op);
void run(const Convert& op);
void run(const FillNormal& op);
void run(const Sum& op);
void run(const Matmul& op);
void run(const Embed& op);
void run(const EmbedBackward& op);
void run(const RmsNorm& op);
void run(const RmsNormBackward& op);
void run(const Rope& op);
void run(const Attention& op);
void run(const AttentionBackward& op);
void run(const SwiGlu& op);
void run(const SwiGluBackward& op);
void run(const CrossEntropy& op);
void run(const AdamW& op);
void run(const Checksum& op);

// On the calling thread alone: out[i] = in[i], and sum[i] += addend[i].
void copy(Array in, Array out, std::int64_t count);
void add(Array addend, Array sum, std::int64_t count);

}  // namespace backstay::kernels::cpu
