#include "runtime/train/feed.h"

namespace backstay::train {

Feed::Feed(const TrainOptions& options, kernels::Device& device)
    : options_(options),
      host_(Mapping::anonymous(kArrays * options.micro_batches() * options.rows() *
                               sizeof(std::int32_t))),
      pin_(device.pin(host_.bytes())),
      batches_(device.allocate(host_.bytes().size())),
      tokens_(options.architecture.sequence),
      targets_(tokens_.size()) {
  for (std::size_t split = 0; split < (options.eval_batches > 0 ? datasets_.size() : 1); ++split) {
    datasets_[split] =
        data::open_dataset(options.data, options.sampling(), static_cast<data::Split>(split));
  }
  if (!has(data::Split::training)) {
    throw InputError("--data-path has too little for one training sample");
  }
}

MicroBatch Feed::load(data::Split split, std::int64_t global_batch, std::int64_t index,
                      const Seat& seat, kernels::Stream& stream) {
  const std::int64_t rows = options_.rows();
  const std::int64_t sequence = options_.architecture.sequence;
  const std::int64_t length = sequence / options_.layout.context;
  const std::int64_t first = (seat.data * options_.micro_batches() + index) * options_.micro_batch;
  const std::int64_t share = options_.vocabulary_share();
  const auto in_part = [&](std::int64_t token) {
    token -= seat.tensor * share;
    return token >= 0 && token < share ? token : -1;
  };
  const bool reads = seat.stage == 0 || seat.stage == options_.layout.pipeline - 1;
  const std::span host(
      reinterpret_cast<std::int32_t*>(host_.bytes().data()) + kArrays * index * rows,
      kArrays * rows);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t sample = first + row / length;
    const std::int64_t position = seat.context * length + row % length;
    if (reads && row % length == 0) {
      datasets_[static_cast<int>(split)]->read(global_batch * options_.global_batch + sample,
                                               tokens_, targets_);
    }
    host[row] = in_part(tokens_[position]);
    host[rows + row] = in_part(targets_[position]);
    host[2 * rows + row] = sample * sequence + position;
  }
  std::int32_t* const arrays =
      static_cast<std::int32_t*>(batches_->data()) + kArrays * index * rows;
  stream.upload(std::as_bytes(host), arrays);
  return {.tokens = arrays,
          .targets = arrays + rows,
          .row_ids = arrays + 2 * rows,
          .first_sample = first,
          .accumulate = index > 0,
          .is_last = index + 1 == options_.micro_batches()};
}

}  // namespace backstay::train
