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

const Trainer::Totals Trainer::kFreshTotals = {.present = 1};

Trainer::Trainer(const TrainOptions& options, kernels::Device& device)
    : options_(options),
      map_(options.architecture),
      dataset_(open_dataset(options)),
      device_(device),
      arena_(device),
      host_batches_(
          Mapping::anonymous(2 * tokens_per_step(options) / options.ranks * sizeof(std::int32_t))),
      host_batches_pin_(device.pin(host_batches_.bytes())),
      totals_(arena_.elements<Totals>(options.ranks)),
      host_totals_(options.ranks),
      stream_(device.create_stream(kernels::Urgency::normal)) {
  const std::int64_t shard_size = Shard(map_, Rank(0), options).size();
  weights_ = arena_.array(options.precision(), shard_size * options.shards());
  gradients_ = arena_.array(DType::f32, shard_size * options.shards());
  batch_ = arena_.elements<std::int32_t>(2 * options.micro_batch * options.architecture.sequence);
  traffic_.emplace(device, *stream_, Model::buckets(map_), weights_, gradients_, shard_size);

  const std::vector<float> host_angles = rope_angles(options.architecture);
  const Array angles = arena_.array(DType::f32, std::ssize(host_angles));
  stream_->upload(std::as_bytes(std::span(host_angles)), angles.data);
  model_.emplace(options.architecture, map_, options.micro_batch, arena_, weights_, gradients_,
                 angles);
  warm_up();
  stream_->synchronize();
}

// A device prepares code for each shape of product and of attention on first use. So each runs
// once, on zeros.
void Trainer::warm_up() {
  std::set<std::array<std::int64_t, 6>> products;
  std::set<std::size_t> attentions;
  const auto is_new = [&](const kernels::Operator& op) {
    if (const auto* product = std::get_if<kernels::Matmul>(&op)) {
      return products
          .insert({product->rows, product->columns, product->depth, product->left_transposed,
                   product->right_transposed, product->accumulate})
          .second;
    }
    const bool attends = std::holds_alternative<kernels::Attention>(op) ||
                         std::holds_alternative<kernels::AttentionBackward>(op);
    return attends && attentions.insert(op.index()).second;
  };
  const auto launch = [&](const kernels::Operator& op) {
    if (is_new(op)) {
      stream_->run(op);
    }
  };
  model_->differentiate({}, {launch});
  model_->differentiate(
      {.accumulate = options_.micro_batch * options_.ranks < options_.global_batch}, {launch});
}

ckpt::Layout Trainer::place(Rank rank, Publish publish) {
  rank_ = rank;
  own_totals_ = totals_ + options_.shard_of(rank).value * options_.optimizer_replicas +
                options_.group_of(rank);
  ckpt::Layout layout = shard_.emplace(map_, rank, options_).layout();
  keeper_ = create_state_keeper(device_, *stream_, layout, std::move(publish));
  return layout;
}

void Trainer::resume(Bytes state, const std::vector<MutableBytes>& slots) {
  const kernels::ProfileRange range(device_, "restore");
  if (!device_.is_host()) {
    // An aborted reduction may leave anything, and no pass writes the gaps between parameters.
    traffic_->await_gradients();
    stream_->run(kernels::Zero{gradients_, shard_->size() * options_.shards()});
  }
  const Array own = weights_ + shard_->first();
  if (state.empty()) {
    state_ = nullptr;
    initialize(own);
  } else {
    state_ = keeper_->load(state);
    stream_->run(kernels::Convert{{const_cast<float*>(state_)}, own, shard_->size()});
  }
  stream_->synchronize();
  keeper_->prepare(slots);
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

double Trainer::compute(Step step, Peers& peers, const Mark& mark) {
  const kernels::ProfileRange range(device_, "forward and backward");
  mark(Phase::communicating);
  traffic_->gather(peers);

  accumulate_gradients(step, peers, mark);

  mark(Phase::computing);
  traffic_->await_gradients();
  stream_->run(kernels::Sum{gradients_ + shard_->first(), shard_->size(), true,
                            &own_totals_->squared_gradients});
  // The device has the whole step queued, so it stays busy through this wait.
  keeper_->flush();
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

void Trainer::accumulate_gradients(Step step, Peers& peers, const Mark& mark) {
  stream_->run(
      kernels::Zero{{totals_}, options_.ranks * std::int64_t{sizeof(Totals) / sizeof(float)}});
  stream_->upload(std::as_bytes(std::span(&kFreshTotals, 1)), own_totals_);
  const std::int64_t sequence = options_.architecture.sequence;
  const std::int64_t tokens = options_.micro_batch * sequence;
  const std::int64_t samples = options_.global_batch / options_.ranks;
  const std::int64_t first = (step.value - 1) * options_.global_batch + rank_.value * samples;
  auto* const batches = reinterpret_cast<std::int32_t*>(host_batches_.bytes().data());
  for (std::int64_t done = 0; done < samples; done += options_.micro_batch) {
    keeper_->poll();
    upload_batch(first + done,
                 {batches + 2 * done * sequence, batches + 2 * (done * sequence + tokens)});
    Pass pass = {[&](const kernels::Operator& op) {
      mark(Phase::computing);
      stream_->run(op);
    }};
    if (done == 0) {
      pass.needs_weights = [this](std::size_t bucket) { traffic_->await_weights(bucket); };
    }
    if (done + options_.micro_batch == samples) {
      pass.made_gradients = [&](std::size_t bucket) {
        mark(Phase::communicating);
        traffic_->reduce(bucket, peers);
      };
    }
    model_->differentiate({.tokens = batch_,
                           .targets = batch_ + tokens,
                           .weight = 1.0F / tokens_per_step(options_),
                           .accumulate = done > 0,
                           .loss = &own_totals_->loss},
                          pass);
  }
}

void Trainer::upload_batch(std::int64_t first_sample, std::span<std::int32_t> batch) {
  const std::int64_t sequence = options_.architecture.sequence;
  for (std::int64_t row = 0; row < options_.micro_batch; ++row) {
    dataset_->read(first_sample + row, batch.subspan(row * sequence, sequence),
                   batch.subspan((options_.micro_batch + row) * sequence, sequence));
  }
  stream_->upload(std::as_bytes(batch), batch_);
}

// Every rank adds the same numbers in the same order, so all clip alike.
Trainer::Totals Trainer::sum_totals(Peers& peers) {
  peers.gather_from_all(*stream_, totals_, sizeof(Totals));
  stream_->download(totals_, std::as_writable_bytes(std::span(host_totals_)));
  peers.synchronize(*stream_);
  Totals sum;
  for (const Totals& share : host_totals_) {
    // A GPU's collective that a peer aborted may end here as if it had succeeded.
    if (share.present == 0) {
      throw kernels::Disconnected("another rank left the step before its end");
    }
    sum.loss += share.loss;
    sum.squared_gradients += share.squared_gradients;
  }
  // Twins have the same gradients.
  sum.squared_gradients /= options_.optimizer_replicas;
  return sum;
}

void Trainer::update(const rank::Draft& draft) {
  const kernels::ProfileRange range(device_, "optimizer");
  const StateKeeper::Target to = keeper_->target(draft);
  if (state_ == nullptr) {
    stream_->run(kernels::Zero{{to.state}, kernels::AdamW::kParts * shard_->size()});
    initialize({to.state});
    state_ = to.state;
  }
  stream_->run(kernels::AdamW{
      .from = state_,
      .to = to.state,
      .gradient = gradients_ + shard_->first(),
      .weights = weights_ + shard_->first(),
      .chunks = shard_->chunks(),
      .chunk_size = shard_->chunk_size(),
      .decayed = std::clamp<std::int64_t>(map_.matrices_end - shard_->first(), 0, shard_->size()),
      .factors = adam_factors(draft.step),
      .checksums = to.checksums});
  state_ = to.state;
  keeper_->save(draft);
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
