#include "runtime/train/model/dispatch.h"

namespace backstay::train {

using kernels::Array;
using kernels::Window;

Dispatch::Dispatch(Wiring& wiring)
    : ranks_(wiring.options.layout.expert),
      rank_(wiring.seat.expert),
      experts_(wiring.shape.experts),
      hidden_(wiring.shape.hidden),
      most_rows_(wiring.rows * wiring.shape.picks),
      counts_(wiring.scratch("expert counts", ranks_ * experts_, DType::i32)) {}

std::vector<Window> Dispatch::agree(const Pass& pass, const Routing& routing) {
  std::vector<std::int32_t> counts(ranks_ * experts_);
  pass.stream.upload(std::as_bytes(std::span(routing.counts)), (counts_ + rank_ * experts_).data);
  pass.all_gather(Circle::dispatch, counts_, experts_);
  pass.download(counts_.data, std::as_writable_bytes(std::span(counts)));
  if (std::ranges::any_of(counts, [&](auto count) { return count < 0 || count > most_rows_; })) {
    throw kernels::Disconnected("another rank left the step before its tokens were counted");
  }

  const std::int64_t each = experts_ / ranks_;
  leaving_.clear();
  for (std::int64_t expert = 0; expert < experts_; ++expert) {
    leaving_.push_back({expert / each, routing.runs[expert].begin, routing.counts[expert]});
  }
  const auto count_of = [&](std::int64_t peer, std::int64_t own_expert) {
    return counts[peer * experts_ + rank_ * each + own_expert];
  };
  std::vector<std::int32_t> totals(each);
  for (std::int64_t index = 0; index < experts_; ++index) {
    totals[index % each] += count_of(index / each, index % each);
  }
  std::vector<Window> runs = runs_for(totals);
  arriving_.clear();
  padding_ = runs;
  for (std::int64_t index = 0; index < experts_; ++index) {
    const std::int64_t rows = count_of(index / each, index % each);
    arriving_.push_back({index / each, padding_[index % each].begin, rows});
    padding_[index % each].begin += rows;
  }
  return runs;
}

void Dispatch::to_experts(const Pass& pass, Array routed, Array arrived) const {
  for (const Window rows : padding_) {
    if (rows.size() > 0) {
      pass.run(kernels::Zero{arrived + rows.begin * hidden_, rows.size() * hidden_});
    }
  }
  pass.transfer(Circle::dispatch, messages(leaving_, routed), messages(arriving_, arrived));
}

void Dispatch::from_experts(const Pass& pass, Array arrived, Array routed) const {
  pass.transfer(Circle::dispatch, messages(arriving_, arrived), messages(leaving_, routed));
}

std::vector<kernels::Message> Dispatch::messages(const std::vector<Parcel>& parcels,
                                                 Array array) const {
  std::vector<kernels::Message> all;
  all.reserve(parcels.size());
  for (const Parcel& parcel : parcels) {
    all.push_back(message(parcel.peer, array + parcel.first_row * hidden_, parcel.rows * hidden_));
  }
  return all;
}

}  // namespace backstay::train
