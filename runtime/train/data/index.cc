#include "runtime/train/data/index.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace backstay::data {
namespace {

constexpr std::int64_t kLengthBytes = 4;
constexpr std::int64_t kOffsetBytes = 8;
constexpr std::int64_t kSequencesPerMilestone = 64;

}  // namespace

Index::Index(Bytes bytes, std::int64_t bin_bytes, std::string name)
    : bytes_(bytes), bin_bytes_(bin_bytes), name_(std::move(name)) {
  read_header();
  packed_ = seems_packed();
  if (!packed_) {
    count_tokens();
  }
}

void Index::read_header() {
  if (text_of(bytes_).starts_with("TNTIDX")) {
    throw InputError("{} has the old format of --data-impl lazy or cached; prepare the data again",
                     name_);
  }
  if (!text_of(bytes_).starts_with(kMagic) || std::ssize(bytes_) < kHeaderBytes) {
    throw InputError("{} is not a Megatron index: it lacks the MMIDIDX header", name_);
  }
  if (const auto version = load<std::uint64_t>(bytes_, 9); version != kVersion) {
    throw InputError("{} has version {}, and only {} is known", name_, version, kVersion);
  }
  const auto code = load<std::uint8_t>(bytes_, 17);
  const auto* type = std::ranges::find(kIndexedTypes, code, &TokenType::code);
  if (type == kIndexedTypes.end()) {
    throw InputError("{} has dtype code {}, which is no integer type", name_, code);
  }
  const auto sequences = load<std::uint64_t>(bytes_, 18);
  const auto boundaries = load<std::uint64_t>(bytes_, 26);
  const std::uint64_t room = bytes_.size() - kHeaderBytes;
  if (std::max(sequences, boundaries) > room ||
      sequences * (kLengthBytes + kOffsetBytes) + boundaries * kOffsetBytes > room) {
    throw InputError("{} is cut short: {} bytes can't hold {} sequences and {} document boundaries",
                     name_, bytes_.size(), sequences, boundaries);
  }
  type_ = *type;
  sequences_ = sequences;
  documents_ = std::max<std::int64_t>(boundaries, 1) - 1;
}

// The order of samples rests on this answer, so the places that it looks at never change.
bool Index::seems_packed() const {
  for (const Range range : spread(sequences_, 16, 4096)) {
    for (std::int64_t sequence = range.begin; sequence < range.end; ++sequence) {
      if (offset(sequence) > end_of_previous(sequence)) {
        return false;
      }
      check_one(sequence);
    }
  }
  return true;
}

void Index::count_tokens() {
  std::int64_t tokens = 0;
  milestones_.push_back(0);
  for (std::int64_t sequence = 0; sequence < sequences_; ++sequence) {
    check_one(sequence);
    tokens += length(sequence);
    if ((sequence + 1) % kSequencesPerMilestone == 0) {
      milestones_.push_back(tokens);
    }
  }
}

std::int64_t Index::tokens_before(std::int64_t sequence) const {
  check({std::max<std::int64_t>(sequence - 1, 0), std::min(sequence + 1, sequences_)});
  return position(sequence);
}

std::vector<Index::Run> Index::locate(Range tokens) const {
  // Not std::upper_bound, which may assume that a damaged index is in order.
  std::int64_t sequence = 0;
  for (std::int64_t beyond = sequences_; beyond - sequence > 1;) {
    const std::int64_t middle = (sequence + beyond) / 2;
    (position(middle) <= tokens.begin ? sequence : beyond) = middle;
  }
  std::vector<Run> runs;
  std::int64_t skip = tokens.begin - tokens_before(sequence);
  for (std::int64_t left = tokens.size(); left > 0; ++sequence) {
    if (sequence == sequences_) {
      throw InputError("{} has offsets out of order: token {} is in no sequence", name_,
                       tokens.end - 1);
    }
    // Only the next offset can show that this length is wrong.
    check({sequence, std::min(sequence + 2, sequences_)});
    const std::int64_t skipped = std::min(skip, length(sequence));
    const std::int64_t taken = std::min(left, length(sequence) - skipped);
    runs.push_back({offset(sequence) + skipped * type_.bytes, taken});
    skip -= skipped;
    left -= taken;
  }
  return runs;
}

void Index::check(Range sequences) const {
  for (std::int64_t sequence = sequences.begin; sequence < sequences.end; ++sequence) {
    check_one(sequence);
  }
}

void Index::check_one(std::int64_t sequence) const {
  const std::int64_t start = offset(sequence);
  const std::int64_t tokens = length(sequence);
  if (tokens < 0) {
    throw InputError("{} gives sequence {} a length of {}", name_, sequence, tokens);
  }
  if (start < 0 || start > bin_bytes_ - tokens * type_.bytes) {
    throw InputError("{} puts sequence {}, of {} tokens, at offset {}, but its .bin has {} bytes",
                     name_, sequence, tokens, start, bin_bytes_);
  }
  if (start % type_.bytes != 0) {
    throw InputError("{} puts sequence {} at offset {}, in the middle of a {}-byte token", name_,
                     sequence, start, type_.bytes);
  }
  if (const std::int64_t end = end_of_previous(sequence); packed_ ? start != end : start < end) {
    throw InputError("{} puts sequence {} at offset {}, but sequence {} ends at {}", name_,
                     sequence, start, sequence - 1, end);
  }
}

std::int64_t Index::length(std::int64_t sequence) const {
  return load<std::int32_t>(bytes_, kHeaderBytes + sequence * kLengthBytes);
}

std::int64_t Index::offset(std::int64_t sequence) const {
  return load<std::int64_t>(bytes_,
                            kHeaderBytes + sequences_ * kLengthBytes + sequence * kOffsetBytes);
}

// Unsigned, as a damaged entry may overflow.
std::int64_t Index::end_of_previous(std::int64_t sequence) const {
  return sequence == 0 ? 0
                       : static_cast<std::uint64_t>(offset(sequence - 1)) +
                             length(sequence - 1) * type_.bytes;
}

// `tokens_before`, with no check.
std::int64_t Index::position(std::int64_t sequence) const {
  if (packed_) {
    return (sequence == sequences_ ? end_of_previous(sequence) : offset(sequence)) / type_.bytes;
  }
  std::int64_t tokens = milestones_[sequence / kSequencesPerMilestone];
  while (sequence % kSequencesPerMilestone != 0) {
    tokens += length(--sequence);
  }
  return tokens;
}

}  // namespace backstay::data
