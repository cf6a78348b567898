#include "runtime/train/model/head_exchange.h"

#include <utility>

namespace backstay::train {

using kernels::Array;

HeadExchange::HeadExchange(Wiring& wiring, std::vector<std::int64_t> sections)
    : sections_(std::move(sections)),
      ranks_(wiring.options.layout.context),
      samples_(wiring.options.micro_batch),
      rows_(wiring.rows),
      head_size_(wiring.shape.head_size) {
  for (const std::int64_t heads : sections_) {
    wide_ += heads * head_size_;
    narrow_ += share_of(heads, ranks_) * head_size_;
  }
  staging_ = wiring.scratch("staged heads", ranks_ * rows_ * narrow_);
}

void HeadExchange::to_heads(const Pass& pass, Array by_tokens, Array by_heads) const {
  for (kernels::Copy copy : packing(by_tokens)) {
    copy.accumulate = false;
    pass.run(copy);
  }
  pass.transfer(Circle::context, staged(), placed(by_heads));
}

void HeadExchange::to_tokens(const Pass& pass, Array by_heads, Array by_tokens) const {
  pass.transfer(Circle::context, placed(by_heads), staged());
  for (kernels::Copy copy : packing(by_tokens)) {
    std::swap(copy.from, copy.to);
    pass.run(copy);
  }
}

// `accumulate` is set where an earlier rank has the same heads.
std::vector<kernels::Copy> HeadExchange::packing(Array by_tokens) const {
  std::vector<kernels::Copy> copies;
  Array staged = staging_;
  for (const std::int64_t heads : sections_) {
    const std::int64_t width = share_of(heads, ranks_) * head_size_;
    for (std::int64_t rank = 0; rank < ranks_; ++rank) {
      copies.push_back({.from = {by_tokens + rank * heads / ranks_ * head_size_, wide_},
                        .to = {staged + rank * rows_ * narrow_, narrow_},
                        .width = width,
                        .rows = rows_,
                        .accumulate = rank * heads % ranks_ != 0});
    }
    by_tokens = by_tokens + heads * head_size_;
    staged = staged + width;
  }
  return copies;
}

std::vector<kernels::Message> HeadExchange::staged() const {
  const std::int64_t size = rows_ / samples_ * narrow_;
  std::vector<kernels::Message> messages(ranks_ * samples_);
  for (std::int64_t index = 0; index < std::ssize(messages); ++index) {
    messages[index] = message(index / samples_, staging_ + index * size, size);
  }
  return messages;
}

std::vector<kernels::Message> HeadExchange::placed(Array by_heads) const {
  const std::int64_t size = rows_ / samples_ * narrow_;
  std::vector<kernels::Message> messages(samples_ * ranks_);
  for (std::int64_t index = 0; index < std::ssize(messages); ++index) {
    messages[index] = message(index % ranks_, by_heads + index * size, size);
  }
  return messages;
}

}  // namespace backstay::train
