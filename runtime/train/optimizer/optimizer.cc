#include "runtime/train/optimizer/optimizer.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/checksum.h"
#include "kernels/backend.h"
#include "runtime/train/random_keys.h"

namespace backstay::train {

using kernels::Array;

static_assert(Pool::kAlignment % kernels::AdamW::kGrain == 0);

namespace {

std::byte* state_of(const StateKeeper::Target& target) {
  return reinterpret_cast<std::byte*>(target.state);
}

MutableBytes bytes_in(Array array, std::int64_t count) {
  return {static_cast<std::byte*>(array.data), count * size_of(array.type)};
}

}  // namespace

Optimizer::Optimizer(const TrainOptions& options, kernels::Device& device, kernels::Stream& stream,
                     const Shard& shard, const ckpt::Layout& layout,
                     std::span<const PoolArrays> pools, Publish publish)
    : options_(options),
      shard_(shard),
      pools_(pools),
      model_stream_(stream),
      host_(options.offload_optimizer && !device.is_host() ? kernels::load_backend("cpu").open(0)
                                                           : nullptr),
      host_stream_(host_ ? host_->create_stream(kernels::Urgency::normal) : nullptr),
      stream_(host_ ? *host_stream_ : stream),
      keeper_(create_state_keeper(host_ ? *host_ : device, stream_, layout, std::move(publish))) {
  for (const Shard::Run& run : shard.runs()) {
    const PoolArrays& pool = pools[run.pool];
    parts_.push_back(host_ ? Part{run, stage(device, pool.weights.type, run.size()),
                                  stage(device, DType::f32, run.size())}
                           : Part{run, pool.weights + run.first(), pool.gradients + run.first()});
  }
}

Array Optimizer::stage(kernels::Device& device, DType type, std::int64_t count) {
  const MutableBytes bytes =
      staging_.emplace_back(Mapping::anonymous(count * size_of(type))).bytes();
  pins_.push_back(device.pin(bytes));
  return {bytes.data(), type};
}

void Optimizer::resume(Bytes state, const std::vector<MutableBytes>& slots) {
  model_stream_.synchronize();
  scale_ = {};
  state_ = state.empty() ? nullptr : reinterpret_cast<const std::byte*>(keeper_->load(state));
  if (const auto offset = shard_.loss_scale_offset(); offset && !state.empty()) {
    std::memcpy(&scale_, &state[*offset], sizeof(scale_));
  }
  for (const auto& [run, weights, gradients] : parts_) {
    if (state.empty()) {
      initialize(run, weights);
    } else {
      stream_.run(
          kernels::Convert{{const_cast<std::byte*>(state_) + run.offset}, weights, run.size()});
    }
  }
  hand_over_weights();
  model_stream_.synchronize();
  keeper_->prepare(slots);
}

// An initial weight is a function of the seed, its parameter's name and its index there.
void Optimizer::initialize(const Shard::Run& run, Array to) {
  for (const auto& [parameter, first_in_box, first_in_run, count] : shard_.overlaps(run)) {
    const std::uint64_t key =
        random_key(options_.seed, RandomUse::weights, backstay::checksum(bytes_of(parameter.name)));
    const std::int64_t stride = parameter.shape.back();
    const std::int64_t width = parameter.box_shape.back();
    const std::int64_t top = parameter.shape.size() > 1 ? parameter.box_start.front() : 0;
    for (std::int64_t done = 0; done < count;) {
      const auto [row, column] = std::div(first_in_box + done, width);
      const std::int64_t length = std::min(count - done, width == stride ? count : width - column);
      stream_.run(kernels::FillNormal{to + (first_in_run + done), length, key,
                                      (top + row) * stride + parameter.box_start.back() + column,
                                      parameter.mean, parameter.deviation});
      done += length;
    }
  }
}

void Optimizer::fetch_gradients() {
  if (host_) {
    for (const auto& [run, weights, gradients] : parts_) {
      model_stream_.download((pools_[run.pool].gradients + run.first()).data,
                             bytes_in(gradients, run.size()));
    }
    model_stream_.synchronize();
  }
}

void Optimizer::hand_over_weights() {
  if (host_) {
    for (const auto& [run, weights, gradients] : parts_) {
      model_stream_.upload(bytes_in(weights, run.size()),
                           (pools_[run.pool].weights + run.first()).data);
    }
  }
}

double Optimizer::learning_rate(Step step, double peak) const {
  return train::learning_rate(options_, peak, step.value - 1 - scale_.skipped_updates);
}

void Optimizer::update(const rank::Draft& draft, double peak, double gradient_norm) {
  fetch_gradients();
  const StateKeeper::Target to = keeper_->target(draft);
  if (state_ == nullptr) {
    stream_.run(
        kernels::Zero{{to.state}, static_cast<std::int64_t>(shard_.bytes() / sizeof(float))});
    for (const Part& part : parts_) {
      initialize(part.run, {state_of(to) + part.run.offset});
    }
    state_ = state_of(to);
  }
  const bool overflowed = !std::isfinite(gradient_norm);
  constexpr kernels::AdamFactors kNoChange = {.beta1 = 1, .beta2 = 1, .epsilon = 1};
  for (const Part& part : parts_) {
    if (overflowed) {
      stream_.run(kernels::Zero{part.gradients, part.run.size()});
    }
    update(part, overflowed ? kNoChange : factors(draft.step, peak, gradient_norm), to);
  }
  hand_over_weights();
  if (const auto offset = shard_.loss_scale_offset()) {
    scale_.advance(options_.loss_scaling, overflowed);
    stream_.upload(std::as_bytes(std::span(&scale_, 1)), state_of(to) + *offset);
    checksum(to, *offset, shard_.chunk_bytes());
  }
  state_ = state_of(to);
  keeper_->save(draft);
}

void Optimizer::update(const Part& part, const kernels::AdamFactors& factors,
                       const StateKeeper::Target& to) {
  const Shard::Run& run = part.run;
  const bool takes_checksums = to.checksums != nullptr &&
                               run.chunk_size * size_of(options_.moments()) == shard_.chunk_bytes();
  stream_.run(kernels::AdamW{
      .from = state_ + run.offset,
      .to = state_of(to) + run.offset,
      .gradient = part.gradients,
      .weights = part.weights,
      .chunks = run.chunks,
      .chunk_size = run.chunk_size,
      .decayed = run.decayed,
      .factors = factors,
      .checksums = takes_checksums ? to.checksums + run.offset / shard_.chunk_bytes() : nullptr,
      .not_finite = to.not_finite,
      .moments = options_.moments()});
  if (!takes_checksums) {
    checksum(to, run.offset, run.bytes);
  }
}

void Optimizer::checksum(const StateKeeper::Target& to, std::uint64_t offset, std::uint64_t bytes) {
  const std::int64_t chunk_bytes = shard_.chunk_bytes();
  if (to.checksums != nullptr) {
    stream_.run(kernels::Checksum{state_of(to) + offset,
                                  static_cast<std::int64_t>(bytes) / chunk_bytes, chunk_bytes,
                                  to.checksums + offset / chunk_bytes});
  }
}

kernels::AdamFactors Optimizer::factors(Step step, double peak, double gradient_norm) const {
  const double beta1 = options_.adam_beta1;
  const double beta2 = options_.adam_beta2;
  const double lr = learning_rate(step, peak);
  const double updates = step.value - scale_.skipped_updates;
  const double clip = options_.clip_grad / (gradient_norm + 1e-6);
  kernels::AdamFactors factors;
  factors.gradient_scale = (options_.clip_grad > 0 ? std::min(1.0, clip) : 1) / loss_scale();
  factors.beta1 = beta1;
  factors.one_minus_beta1 = 1 - beta1;
  factors.beta2 = beta2;
  factors.one_minus_beta2 = 1 - beta2;
  factors.step_size = lr / (1 - std::pow(beta1, updates));
  factors.root_scale = 1 / std::sqrt(1 - std::pow(beta2, updates));
  factors.epsilon = options_.adam_eps;
  factors.retained = std::max(0.0, 1 - lr * options_.weight_decay);
  return factors;
}

}  // namespace backstay::train
