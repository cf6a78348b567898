#include "runtime/train/peers.h"

namespace backstay::train {

Peers::Peers(const TrainOptions& options, kernels::Device& device,
             const kernels::Membership& everyone)
    : shards_(options.shards()),
      groups_(options.optimizer_replicas),
      shard_(options.shard_of(everyone.rank).value),
      group_(options.group_of(everyone.rank)),
      in_group_(device.create_communicator({Rank(shard_), shards_, everyone.address})),
      twins_(groups_ > 1 ? device.create_communicator({Rank(group_), groups_, everyone.address})
                         : nullptr) {}

void Peers::connect(const kernels::Exchange& exchange) {
  const auto among = [&](int first, int stride, int count) {
    return [=, &exchange](const std::string& card) {
      const std::vector<std::string> all = exchange(card);
      std::vector<std::string> cards;
      cards.reserve(count);
      for (int member = 0; member < count; ++member) {
        cards.push_back(all.at(first + member * stride));
      }
      return cards;
    };
  };
  in_group_->connect(among(group_ * shards_, 1, shards_));
  if (twins_) {
    twins_->connect(among(shard_, shards_, groups_));
  }
}

void Peers::synchronize(kernels::Stream& stream) {
  in_group_->synchronize(stream);
  if (twins_) {
    twins_->synchronize(stream);
  }
}

void Peers::abort() {
  in_group_->abort();
  if (twins_) {
    twins_->abort();
  }
}

void Peers::reduce_scatter(kernels::Stream& stream, float* shards, std::int64_t shard_size,
                           kernels::Window elements) {
  in_group_->reduce_scatter(stream, {shards}, shard_size, elements);
  const std::int64_t first = shard_ * shard_size;
  const kernels::Window own = elements.in_shard(shard_, shard_size);
  if (twins_ && own.size() > 0) {
    // Each twin adds up one part and hands it round, so that all get the very same sums.
    constexpr std::int64_t kWidth = sizeof(float);
    const std::int64_t part = shard_size / groups_;
    twins_->reduce_scatter(stream, {shards + first}, part, {own.begin - first, own.end - first});
    twins_->all_gather(stream, shards + first, part * kWidth,
                       {(own.begin - first) * kWidth, (own.end - first) * kWidth});
  }
}

void Peers::all_gather(kernels::Stream& stream, void* shards, std::size_t shard_bytes,
                       kernels::Window bytes) {
  in_group_->all_gather(stream, shards, shard_bytes, bytes);
}

void Peers::gather_from_all(kernels::Stream& stream, void* items, std::size_t item_bytes) {
  const std::size_t row_bytes = groups_ * item_bytes;
  if (twins_) {
    twins_->all_gather(stream, static_cast<std::byte*>(items) + shard_ * row_bytes, item_bytes, {});
  }
  in_group_->all_gather(stream, items, row_bytes, {});
}

}  // namespace backstay::train
