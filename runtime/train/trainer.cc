#include "runtime/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/checksum.h"
#include "runtime/train/random_keys.h"

namespace backstay::train {

using kernels::Array;
using rank::Activity;

static_assert(ParameterMap::kAlignment % kernels::AdamW::kGrain == 0);

// Checksum takes multiples of 16 bytes.
constexpr std::int64_t kChecksumsInVector = 4;

Trainer::Trainer(const TrainOptions& options, kernels::Device& device)
    : options_(options),
      map_(options.architecture),
      dataset_(open_dataset(options)),
      device_(device),
      arena_(device),
      host_batches_(
          Mapping::anonymous(2 * tokens_per_step(options) / options.ranks * sizeof(std::int32_t))),
      host_batches_pin_(device.pin(host_batches_.bytes())),
      shares_(arena_.elements<Share>(options.ranks)),
      host_shares_(options.ranks),
      stream_(device.create_stream(kernels::Urgency::normal)) {
  const Shard first(map_, Rank(0), options);
  const std::int64_t shard_size = first.size();
  weights_checksums_ = arena_.elements<std::uint32_t>(
      round_up(first.chunks() * options.shards(), kChecksumsInVector));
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
  fresh_share_.rank_from_one = rank.value + 1;
  own_share_ = shares_ + options_.shard_of(rank).value * options_.optimizer_replicas +
               options_.group_of(rank);
  ckpt::Layout layout = shard_.emplace(map_, rank, options_).layout();
  keeper_ = create_state_keeper(device_, *stream_, layout, std::move(publish));
  return layout;
}

void Trainer::resume(Bytes state, const std::vector<MutableBytes>& slots,
                     std::vector<rank::Amendment> amendments) {
  amendments_ = std::move(amendments);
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
  mark(Activity::communicating);
  traffic_->gather(peers);
  if (const auto corruption = std::exchange(corruption_, std::nullopt)) {
    spoil_weight(*corruption);
  }

  accumulate_gradients(step, peers, mark);

  mark(Activity::computing);
  stream_->record(*computed_);
  if (options_.checks_weights(step.value)) {
    checksum_weights();
  }
  traffic_->await_gradients();
  stream_->run(kernels::Sum{gradients_ + shard_->first(), shard_->size(), true,
                            &own_share_->squared_gradients});
  // The device has the whole step queued, so it stays busy through this wait.
  keeper_->flush();
  mark(Activity::communicating);
  gather_shares(peers);
  mark(Activity::computing);
  judge(step, host_shares_);

  // Every rank adds the same numbers in the same order, so all clip alike.
  Share sum;
  for (const Share& share : host_shares_) {
    sum.loss += share.loss;
    sum.squared_gradients += share.squared_gradients;
  }
  // Twins have the same gradients.
  gradient_norm_ = std::sqrt(sum.squared_gradients / options_.optimizer_replicas);
  return sum.loss / tokens_per_step(options_);
}

// The first weight of the last norm, which every token passes through.
void Trainer::spoil_weight(rank::Corruption corruption) {
  traffic_->await_weights(0);
  // Its upper half, in either type: the sign, the exponent and seven bits.
  auto* const upper = static_cast<std::uint16_t*>((weights_ + (map_.final_norm + 1)).data) - 1;
  std::uint16_t bits = 0;
  const auto bytes = std::as_writable_bytes(std::span(&bits, 1));
  stream_->download(upper, bytes);
  stream_->synchronize();
  bits = corruption == rank::Corruption::nan ? 0x7fc0 : bits ^ 1;
  stream_->upload(bytes, upper);
  stream_->synchronize();
}

void Trainer::checksum_weights() {
  const std::int64_t chunks = shard_->chunks() * options_.shards();
  const std::int64_t chunk_bytes = shard_->chunk_size() * size_of(weights_.type);
  const std::int64_t bytes = round_up(chunks, kChecksumsInVector) * sizeof(std::uint32_t);
  stream_->run(kernels::Checksum{weights_.data, chunks, chunk_bytes, weights_checksums_});
  stream_->run(kernels::Checksum{weights_checksums_, 1, bytes, &own_share_->weights_checksum});
}

void Trainer::accumulate_gradients(Step step, Peers& peers, const Mark& mark) {
  constexpr std::int64_t kFloatsInShare = sizeof(Share) / sizeof(float);
  stream_->run(kernels::Zero{{shares_}, options_.ranks * kFloatsInShare});
  stream_->upload(std::as_bytes(std::span(&fresh_share_, 1)), own_share_);
  const std::int64_t sequence = options_.architecture.sequence;
  const std::int64_t tokens = options_.micro_batch * sequence;
  const std::int64_t samples = options_.global_batch / options_.ranks;
  const std::int64_t first =
      rank::batch_of(step, amendments_) * options_.global_batch + rank_.value * samples;
  auto* const batches = reinterpret_cast<std::int32_t*>(host_batches_.bytes().data());
  for (std::int64_t done = 0; done < samples; done += options_.micro_batch) {
    keeper_->poll();
    upload_batch(first + done,
                 {batches + 2 * done * sequence, batches + 2 * (done * sequence + tokens)});
    Pass pass = {[&](const kernels::Operator& op) {
      mark(Activity::computing);
      stream_->run(op);
    }};
    if (done == 0) {
      pass.needs_weights = [this](std::size_t bucket) {
        traffic_->await_weights(bucket);
        stream_->record(*has_weights_);
      };
    }
    if (done + options_.micro_batch == samples) {
      pass.made_gradients = [&](std::size_t bucket) {
        mark(Activity::communicating);
        traffic_->reduce(bucket, peers);
      };
    }
    model_->differentiate({.tokens = batch_,
                           .targets = batch_ + tokens,
                           .weight = 1.0F / tokens_per_step(options_),
                           .accumulate = done > 0,
                           .loss = &own_share_->loss},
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

void Trainer::gather_shares(Peers& peers) {
  peers.gather_from_all(*stream_, shares_, sizeof(Share));
  stream_->download(shares_, std::as_writable_bytes(std::span(host_shares_)));
  peers.synchronize(*stream_);
  // A GPU's collective that a peer aborted may end here as if it had succeeded.
  if (std::ranges::count(host_shares_, 0, &Share::rank_from_one) > 0) {
    throw kernels::Disconnected("another rank left the step before its end");
  }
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
      .checksums = to.checksums,
      .not_finite = to.not_finite});
  state_ = to.state;
  keeper_->save(draft);
}

kernels::AdamFactors Trainer::adam_factors(Step step) const {
  const double beta1 = options_.adam_beta1;
  const double beta2 = options_.adam_beta2;
  const double lr = rank::lr_of(step, amendments_, options_.lr);
  kernels::AdamFactors factors;
  if (options_.clip_grad > 0) {
    factors.gradient_scale = std::min(1.0, options_.clip_grad / (gradient_norm_ + 1e-6));
  }
  factors.beta1 = beta1;
  factors.one_minus_beta1 = 1 - beta1;
  factors.beta2 = beta2;
  factors.one_minus_beta2 = 1 - beta2;
  factors.step_size = lr / (1 - std::pow(beta1, step.value));
  factors.root_scale = 1 / std::sqrt(1 - std::pow(beta2, step.value));
  factors.epsilon = options_.adam_eps;
  factors.retained = std::max(0.0, 1 - lr * options_.weight_decay);
  return factors;
}

std::vector<float> Trainer::gradient_shard() {
  std::vector<float> values(shard_->size());
  stream_->download((gradients_ + shard_->first()).data, std::as_writable_bytes(std::span(values)));
  stream_->synchronize();
  return values;
}

}  // namespace backstay::train
