#include "runtime/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/checksum.h"
#include "runtime/train/random_keys.h"

namespace backstay::train {

using kernels::Array;
using rank::Phase;

static_assert(ParameterMap::kAlignment % kernels::AdamW::kGrain == 0);

Trainer::Trainer(const TrainOptions& options, kernels::Device& device)
    : options_(options),
      map_(options.architecture),
      dataset_(open_dataset(options)),
      arena_(device),
      stream_(device.create_stream()),
      totals_(arena_.elements<Totals>(options.ranks)) {
  const std::int64_t padded = Shard(map_, Rank(0), options.ranks).size() * options.ranks;
  weights_ = arena_.array(options.precision(), padded);
  gradients_ = arena_.array(DType::f32, padded);
  batch_ = arena_.elements<std::int32_t>(2 * options.micro_batch * options.architecture.sequence);
  host_batches_.resize(2 * tokens_per_step(options) / options.ranks);

  const std::vector<float> host_angles = rope_angles(options.architecture);
  const Array angles = arena_.array(DType::f32, std::ssize(host_angles));
  stream_->upload(std::as_bytes(std::span(host_angles)), angles.data);
  model_.emplace(options.architecture, map_, options.micro_batch, arena_, weights_, gradients_,
                 angles);
  warm_up();
  stream_->synchronize();
}

// A device prepares code for each shape of product on first use. So each runs once, on zeros.
void Trainer::warm_up() {
  std::set<std::array<std::int64_t, 6>> seen;
  const auto launch = [&](const kernels::Operator& op) {
    const auto* product = std::get_if<kernels::Matmul>(&op);
    if (product != nullptr &&
        seen.insert({product->rows, product->columns, product->depth, product->left_transposed,
                     product->right_transposed, product->accumulate})
            .second) {
      stream_->run(op);
    }
  };
  model_->differentiate({}, launch);
  model_->differentiate(
      {.accumulate = options_.micro_batch * options_.ranks < options_.global_batch}, launch);
}

ckpt::Layout Trainer::place(Rank rank) {
  rank_ = rank;
  return shard_.emplace(map_, rank, options_.ranks).layout();
}

void Trainer::resume(Bytes state) {
  state_ = state;
  const Array own = weights_ + shard_->first();
  if (state.empty()) {
    initialize(own);
  } else {
    stream_->run(kernels::Convert{{const_cast<std::byte*>(state.data())}, own, shard_->size()});
  }
  stream_->synchronize();
}

// An initial weight is a function of the seed, its parameter's name and its index there.
void Trainer::initialize(Array shard) {
  for (const Shard::Overlap& overlap : shard_->overlaps()) {
    const Parameter& parameter = overlap.parameter;
    stream_->run(kernels::FillNormal{
        .out = shard + overlap.first_in_shard,
        .count = overlap.count,
        .key = random_key(options_.seed, RandomUse::weights, checksum(bytes_of(parameter.name))),
        .first = overlap.first_in_parameter,
        .mean = parameter.is_matrix() ? 0.0F : 1.0F,
        .deviation = parameter.is_matrix() ? static_cast<float>(options_.init_std) : 0.0F});
  }
}

double Trainer::compute(Step step, kernels::Communicator& peers, const Mark& mark) {
  mark(Phase::communicating);
  peers.all_gather(*stream_, weights_.data, shard_->size() * size_of(weights_.type));

  accumulate_gradients(step, mark);

  mark(Phase::communicating);
  peers.reduce_scatter(*stream_, static_cast<float*>(gradients_.data), shard_->size());
  mark(Phase::computing);
  stream_->run(kernels::Sum{gradients_ + shard_->first(), shard_->size(), true,
                            &totals_[rank_.value].squared_gradients});
  mark(Phase::communicating);
  const Totals totals = sum_totals(peers);
  mark(Phase::computing);

  const double loss = totals.loss / tokens_per_step(options_);
  gradient_norm_ = std::sqrt(totals.squared_gradients);
  if (!std::isfinite(loss) || !std::isfinite(gradient_norm_)) {
    throw Error(
        "training diverged at step {}: the loss is {} and the gradient norm is {}; try a lower "
        "--lr",
        step.value, loss, gradient_norm_);
  }
  return loss;
}

void Trainer::accumulate_gradients(Step step, const Mark& mark) {
  static constexpr Totals kNothing;
  stream_->upload(std::as_bytes(std::span(&kNothing, 1)), &totals_[rank_.value]);
  const Launch launch = [&](const kernels::Operator& op) {
    mark(Phase::computing);
    stream_->run(op);
  };

  const std::int64_t sequence = options_.architecture.sequence;
  const std::int64_t tokens = options_.micro_batch * sequence;
  const std::int64_t samples = options_.global_batch / options_.ranks;
  const std::int64_t first = (step.value - 1) * options_.global_batch + rank_.value * samples;
  for (std::int64_t done = 0; done < samples; done += options_.micro_batch) {
    const auto batch = std::span(host_batches_).subspan(2 * done * sequence, 2 * tokens);
    for (std::int64_t row = 0; row < options_.micro_batch; ++row) {
      dataset_->read(first + done + row, batch.subspan(row * sequence, sequence),
                     batch.subspan(tokens + row * sequence, sequence));
    }
    stream_->upload(std::as_bytes(batch), batch_);
    model_->differentiate({.tokens = batch_,
                           .targets = batch_ + tokens,
                           .weight = 1.0F / tokens_per_step(options_),
                           .accumulate = done > 0,
                           .loss = &totals_[rank_.value].loss},
                          launch);
  }
}

// Every rank adds the same numbers in the same order, so all clip alike.
Trainer::Totals Trainer::sum_totals(kernels::Communicator& peers) {
  peers.all_gather(*stream_, totals_, sizeof(Totals));
  std::vector<Totals> shares(options_.ranks);
  stream_->download(totals_, std::as_writable_bytes(std::span(shares)));
  stream_->synchronize();
  Totals sum;
  for (const Totals& share : shares) {
    sum.loss += share.loss;
    sum.squared_gradients += share.squared_gradients;
  }
  return sum;
}

void Trainer::update(const rank::Draft& draft) {
  auto* const to = reinterpret_cast<float*>(draft.state.data());
  if (state_.empty()) {
    stream_->run(kernels::Zero{{to}, kernels::AdamW::kParts * shard_->size()});
    initialize({to});
    state_ = draft.state;
  }
  stream_->run(kernels::AdamW{
      .from = reinterpret_cast<const float*>(state_.data()),
      .to = to,
      .gradient = gradients_ + shard_->first(),
      .weights = weights_ + shard_->first(),
      .chunks = shard_->chunks(),
      .chunk_size = shard_->chunk_size(),
      .decayed = std::clamp<std::int64_t>(map_.matrices_end - shard_->first(), 0, shard_->size()),
      .factors = adam_factors(draft.step),
      .checksums = draft.checksums.empty() ? nullptr : draft.checksums.data()});
  stream_->synchronize();
  state_ = draft.state;
}

kernels::AdamFactors Trainer::adam_factors(Step step) const {
  const double beta1 = options_.adam_beta1;
  const double beta2 = options_.adam_beta2;
  kernels::AdamFactors factors;
  if (options_.clip_grad > 0) {
    factors.gradient_scale = std::min(1.0, options_.clip_grad / (gradient_norm_ + 1e-6));
  }
  factors.beta1 = beta1;
  factors.one_minus_beta1 = 1 - beta1;
  factors.beta2 = beta2;
  factors.one_minus_beta2 = 1 - beta2;
  factors.step_size = options_.lr / (1 - std::pow(beta1, step.value));
  factors.root_scale = 1 / std::sqrt(1 - std::pow(beta2, step.value));
  factors.epsilon = options_.adam_eps;
  factors.retained = std::max(0.0, 1 - options_.lr * options_.weight_decay);
  return factors;
}

std::vector<float> Trainer::gradient_shard() {
  std::vector<float> values(shard_->size());
  stream_->download((gradients_ + shard_->first()).data, std::as_writable_bytes(std::span(values)));
  stream_->synchronize();
  return values;
}

}  // namespace backstay::train
