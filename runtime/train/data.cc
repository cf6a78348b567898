#include "runtime/train/data.h"

#include <bit>
#include <utility>

#include "base/error.h"
#include "runtime/train/random_keys.h"
#include "runtime/train/text_file.h"

namespace backstay::train {
namespace {

// Samples are consecutive windows of the text, visited in a fresh order each epoch.
class Text final : public Dataset {
 public:
  explicit Text(const TrainOptions& options)
      : file_(map_text_file(options.data_path, options.architecture.sequence)),
        path_(options.data_path),
        vocabulary_(options.architecture.vocabulary),
        windows_((std::ssize(file_.bytes()) - 1) / options.architecture.sequence),
        seed_(options.seed) {}

  void read(std::int64_t sample, std::span<std::int32_t> tokens,
            std::span<std::int32_t> targets) const override {
    const std::uint64_t key = random_key(seed_, RandomUse::sample_order, sample / windows_);
    const std::size_t start = permute(sample % windows_, windows_, key) * tokens.size();
    const Bytes window = file_.bytes().subspan(start, tokens.size() + 1);
    check_vocabulary(window, start, vocabulary_, path_);
    for (std::size_t index = 0; index < tokens.size(); ++index) {
      tokens[index] = std::to_integer<std::int32_t>(window[index]);
      targets[index] = std::to_integer<std::int32_t>(window[index + 1]);
    }
  }

 private:
  Mapping file_;
  std::string path_;
  std::int64_t vocabulary_;
  std::int64_t windows_;
  std::int64_t seed_;
};

class MockData final : public Dataset {
 public:
  explicit MockData(const TrainOptions& options)
      : vocabulary_(options.architecture.vocabulary), seed_(options.seed) {}

  void read(std::int64_t sample, std::span<std::int32_t> tokens,
            std::span<std::int32_t> targets) const override {
    const std::uint64_t key = random_key(seed_, RandomUse::mock_data, sample);
    for (std::size_t index = 0; index < tokens.size(); ++index) {
      tokens[index] = kernels::mix(key, index) % vocabulary_;
      targets[index] = kernels::mix(key, index + 1) % vocabulary_;
    }
  }

 private:
  std::int64_t vocabulary_;
  std::int64_t seed_;
};

}  // namespace

std::unique_ptr<Dataset> open_dataset(const TrainOptions& options) {
  if (options.mock_data) {
    return std::make_unique<MockData>(options);
  }
  return std::make_unique<Text>(options);
}

// A Feistel network permutes a range up to four times as large, and is applied again until the
// result falls inside ours.
std::int64_t permute(std::int64_t index, std::int64_t count, std::uint64_t key) {
  constexpr int kRounds = 8;
  const int half_bits = (std::bit_width(static_cast<std::uint64_t>(count)) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half_bits) - 1;
  do {
    std::uint64_t high = index >> half_bits;
    std::uint64_t low = index & mask;
    for (int round = 0; round < kRounds; ++round) {
      high ^= kernels::mix(kernels::mix(key, round), low) & mask;
      std::swap(high, low);
    }
    index = high << half_bits | low;
  } while (index >= count);
  return index;
}

}  // namespace backstay::train
