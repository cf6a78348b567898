#include "runtime/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/train/random_keys.h"

namespace backstay::train {

using rank::Activity;

// Checksum takes multiples of 16 bytes.
constexpr std::int64_t kChecksumsInVector = 4;

// What is the same on all ranks that have one part of the model.
struct Trainer::Part {
  Part(const TrainOptions& options, Rank rank, kernels::Device& device, kernels::Stream& stream)
      : seat(options.layout.seat_of(rank)),
        map(options, seat),
        arena(device),
        pools(map.pools.size()) {
    const Shard shard(map, rank, options);
    for (const Shard::Run& run : shard.runs()) {
      const std::int64_t size = run.size() * run.holders;
      pools[run.pool] = {map.pools[run.pool].holders, arena.array(options.precision(), size),
                         arena.array(DType::f32, size), map.pools[run.pool].end, run.size()};
      checksums[run.pool] =
          arena.elements<std::uint32_t>(round_up(run.chunks * run.holders, kChecksumsInVector));
    }
    model.emplace(options, seat, map, pools, device, stream);
  }

  const Seat seat;
  const ParameterMap map;
  Arena arena;
  std::vector<PoolArrays> pools;
  // By pool, of the chunks of its working weights. Padded to a size that can itself be checksummed.
  std::array<std::uint32_t*, kKindsOfHolders> checksums = {};
  std::optional<Model> model;
};

// A standby guesses that it will have the first part. If not, most of its code is warm all the
// same.
Trainer::Trainer(TrainOptions options, kernels::Device& device)
    : options_(std::move(options)),
      device_(device),
      feed_(options_, device),
      shares_(device.allocate(options_.layout.ranks * sizeof(Share))),
      host_shares_(options_.layout.ranks),
      stream_(device.create_stream(kernels::Urgency::normal)) {
  if (device.is_host()) {
    part_ = std::make_unique<Part>(options_, Rank(0), device, *stream_);
  }
}

Trainer::~Trainer() = default;

ckpt::Layout Trainer::place(Rank rank, Publish publish) {
  seat_ = options_.layout.seat_of(rank);
  if (!part_ || !seat_.has_part_of(part_->seat)) {
    part_.reset();
    part_ = std::make_unique<Part>(options_, rank, device_, *stream_);
  }
  fresh_share_.rank_from_one = rank.value + 1;
  own_share_ = static_cast<Share*>(shares_->data()) + rank.value;
  for (const Shard::Run& run : shard_.emplace(part_->map, rank, options_).runs()) {
    part_->pools[run.pool].first = run.first();
  }
  ckpt::Layout layout = shard_->layout();
  optimizer_ = std::make_unique<Optimizer>(options_, device_, *stream_, *shard_, layout,
                                           part_->pools, std::move(publish));
  traffic_ = std::make_unique<Traffic>(options_, device_, *stream_, part_->map, part_->pools);
  return layout;
}

void Trainer::resume(Bytes state, const std::vector<MutableBytes>& slots,
                     std::vector<rank::Amendment> amendments) {
  amendments_ = std::move(amendments);
  const kernels::ProfileRange range(device_, "restore");
  traffic_->await_gradients();
  if (!device_.is_host()) {
    // An aborted reduction may leave anything, and no pass writes the gaps between parameters.
    for (const Shard::Run& run : shard_->runs()) {
      stream_->run(kernels::Zero{part_->pools[run.pool].gradients, run.size() * run.holders});
    }
  }
  optimizer_->resume(state, slots);
}

double Trainer::compute(Step step, Peers& peers, const Mark& progress) {
  const kernels::ProfileRange range(device_, "forward and backward");
  stopwatch_.reset();
  const Mark mark = [&](Activity activity) {
    stopwatch_.note(activity);
    progress(activity);
  };
  mark(Activity::communicating);
  traffic_->gather(peers);
  if (const auto corruption = std::exchange(corruption_, std::nullopt)) {
    spoil_weight(*corruption);
  }

  const std::int64_t batch = rank::batch_of(step, amendments_);
  Pass pass = start_pass(data::Split::training, batch, peers, mark);
  pass.dropout_key = random_key(options_.seed, RandomUse::dropout, batch);
  pass.weight = static_cast<float>(optimizer_->loss_scale()) / tokens_per_step(options_);
  pass.made_gradients = [&](std::size_t bucket) {
    mark(Activity::communicating);
    traffic_->reduce(bucket, peers);
  };
  part_->model->run(pass);

  mark(Activity::computing);
  if (options_.checks_weights(step.value)) {
    checksum_weights();
  }
  mark(Activity::communicating);
  traffic_->await_gradients();
  for (const Shard::Run& run : shard_->runs()) {
    pass.run(kernels::Sum{part_->pools[run.pool].gradients + run.first(), run.size(), true,
                          &own_share_->squared_gradients});
  }
  // The device has the whole step queued, so it stays busy through this wait.
  mark(Activity::communicating);
  flush();
  const Share sum = gather_shares(peers, mark);
  judge(step, options_.layout, host_shares_, optimizer_->may_overflow());
  // Twins have the same gradients.
  gradient_norm_ =
      std::sqrt(sum.squared_gradients / options_.layout.replicas) / optimizer_->loss_scale();
  return sum.loss / tokens_per_step(options_);
}

double Trainer::evaluate(data::Split split, Peers& peers, const Mark& mark) {
  const kernels::ProfileRange range(device_, "evaluation");
  mark(Activity::communicating);
  traffic_->gather(peers);
  double loss = 0;
  for (std::int64_t batch = 0; batch < options_.eval_batches; ++batch) {
    Pass pass = start_pass(split, batch, peers, mark);
    part_->model->run(pass);
    traffic_->await_gradients();
    loss += gather_shares(peers, mark).loss;
  }
  return loss / options_.eval_batches / tokens_per_step(options_);
}

Pass Trainer::start_pass(data::Split split, std::int64_t batch, Peers& peers, const Mark& mark) {
  constexpr std::int64_t kFloatsInShare = sizeof(Share) / sizeof(float);
  stream_->run(kernels::Zero{{shares_->data()}, options_.layout.ranks * kFloatsInShare});
  stream_->upload(std::as_bytes(std::span(&fresh_share_, 1)), own_share_);
  Pass pass = {*stream_, &peers, mark};
  pass.load = [this, split, batch, &mark](std::int64_t index) {
    mark(Activity::computing);
    optimizer_->keeper().poll();
    return feed_.load(split, batch, index, seat_, *stream_);
  };
  pass.training = split == data::Split::training;
  pass.needs_weights = [this, &mark](std::size_t bucket) {
    mark(Activity::communicating);
    traffic_->await_weights(bucket);
  };
  pass.loss = &own_share_->loss;
  return pass;
}

// The first weight of the rank's last norm, which every token passes through.
void Trainer::spoil_weight(rank::Corruption corruption) {
  const Extent& norm = part_->map.last_norm;
  traffic_->await_weights(0);
  // Its upper half, in any type: the sign, the exponent and some bits.
  auto* const upper = static_cast<std::uint16_t*>(
                          (part_->pools[norm.pool].weights + (norm.window.begin + 1)).data) -
                      1;
  std::uint16_t bits = 0;
  const auto bytes = std::as_writable_bytes(std::span(&bits, 1));
  stream_->download(upper, bytes);
  stream_->synchronize();
  bits = corruption == rank::Corruption::nan ? 0x7fc0 : bits ^ 1;
  stream_->upload(bytes, upper);
  stream_->synchronize();
}

void Trainer::checksum_weights() {
  for (const Shard::Run& run : shard_->runs()) {
    if (run.holders * options_.layout.replicas == 1) {
      continue;
    }
    const PoolArrays& pool = part_->pools[run.pool];
    std::uint32_t* const checksums = part_->checksums[run.pool];
    const std::int64_t chunks = run.chunks * run.holders;
    const std::int64_t chunk_bytes = run.chunk_size * size_of(pool.weights.type);
    const std::int64_t bytes = round_up(chunks, kChecksumsInVector) * sizeof(std::uint32_t);
    stream_->run(kernels::Checksum{pool.weights.data, chunks, chunk_bytes, checksums});
    stream_->run(kernels::Checksum{checksums, 1, bytes,
                                   &own_share_->weights_checksums[static_cast<int>(pool.holders)]});
  }
}

// Every rank adds the same numbers in the same order, so all clip alike.
Share Trainer::gather_shares(Peers& peers, const Mark& mark) {
  const Pass pass = {*stream_, &peers, mark};
  // A GPU's collective that fails leaves garbage, which later ones may hand to ranks that see no
  // error. So a rank gives its share only once it knows that all of its own were sound.
  mark(Activity::communicating);
  peers.synchronize(*stream_);
  pass.all_gather(Circle::everyone, {shares_->data(), DType::u8}, sizeof(Share));
  pass.download(shares_->data(), std::as_writable_bytes(std::span(host_shares_)));
  // A GPU's collective that a peer aborted may end here as if it had succeeded.
  if (std::ranges::count(host_shares_, 0, &Share::rank_from_one) > 0) {
    throw kernels::Disconnected("another rank left the step before its end");
  }
  Share sum;
  for (const Share& share : host_shares_) {
    sum.loss += share.loss;
    sum.squared_gradients += share.squared_gradients;
  }
  return sum;
}

std::map<std::string, double> Trainer::figures(Step step) const {
  std::map<std::string, double> values = {{"lr", optimizer_->learning_rate(step, peak_rate(step))}};
  if (std::isfinite(gradient_norm_)) {
    values["gradient_norm"] = gradient_norm_;
  }
  if (options_.fp16) {
    values["loss_scale"] = optimizer_->loss_scale();
  }
  return values;
}

void Trainer::update(const rank::Draft& draft) {
  const kernels::ProfileRange range(device_, "optimizer");
  optimizer_->update(draft, peak_rate(draft.step), gradient_norm_);
}

std::vector<float> Trainer::gradient_shard() {
  std::vector<float> values(shard_->bytes() / sizeof(float));
  for (const Shard::Run& run : shard_->runs()) {
    stream_->download(
        (part_->pools[run.pool].gradients + run.first()).data,
        std::as_writable_bytes(std::span(values).subspan(run.offset / sizeof(float), run.size())));
  }
  stream_->synchronize();
  for (float& value : values) {
    value /= optimizer_->loss_scale();
  }
  return values;
}

}  // namespace backstay::train
