#include "runtime/train/data/dataset.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/checksum.h"
#include "base/error.h"
#include "base/units.h"
#include "runtime/train/data/blend.h"
#include "runtime/train/data/order.h"
#include "runtime/train/data/token_file.h"
#include "runtime/train/data/tokenizer_files.h"
#include "runtime/train/random_keys.h"

namespace backstay::data {
namespace {

using train::random_key;
using train::RandomUse;

constexpr const char* kMegatronSplit = "969,30,1";

// Each split of each part has its own order. No epoch has the numbers that are used for it here.
Sampling sampling_of(Sampling sampling, std::size_t part, Split split) {
  if (const std::uint64_t stream = 3 * part + static_cast<int>(split); stream > 0) {
    sampling.seed = random_key(sampling.seed, RandomUse::sample_order, ~stream);
  }
  return sampling;
}

// Samples are consecutive windows of some tokens, visited in a fresh order each epoch.
class Windows final : public Dataset {
 public:
  Windows(TokenFile file, Range range, const Sampling& sampling)
      : file_(std::move(file)), range_(range), sampling_(sampling) {}

  std::int64_t count() const { return (range_.size() - 1) / sampling_.sequence; }

  void read(std::int64_t sample, std::span<std::int32_t> tokens,
            std::span<std::int32_t> targets) const override {
    const std::uint64_t key = random_key(sampling_.seed, RandomUse::sample_order, sample / count());
    const std::int64_t start = permute(sample % count(), count(), key) * sampling_.sequence;
    std::vector<std::int32_t> window(sampling_.sequence + 1);
    file_.read(range_.begin + start, window, sampling_.vocabulary);
    std::copy(window.begin(), window.end() - 1, tokens.begin());
    std::copy(window.begin() + 1, window.end(), targets.begin());
  }

 private:
  TokenFile file_;
  Range range_;
  Sampling sampling_;
};

class Blend final : public Dataset {
 public:
  Blend(std::vector<Windows> parts, const std::vector<std::int64_t>& weights)
      : parts_(std::move(parts)), interleaving_(weights) {}

  void read(std::int64_t sample, std::span<std::int32_t> tokens,
            std::span<std::int32_t> targets) const override {
    const Interleaving::Turn turn = interleaving_.turn_of(sample);
    parts_[turn.part].read(turn.sample, tokens, targets);
  }

 private:
  std::vector<Windows> parts_;
  Interleaving interleaving_;
};

class MockData final : public Dataset {
 public:
  explicit MockData(const Sampling& sampling) : sampling_(sampling) {}

  void read(std::int64_t sample, std::span<std::int32_t> tokens,
            std::span<std::int32_t> targets) const override {
    const std::uint64_t key = random_key(sampling_.seed, RandomUse::mock_data, sample);
    for (std::size_t index = 0; index < tokens.size(); ++index) {
      tokens[index] = kernels::mix(key, index) % sampling_.vocabulary;
      targets[index] = kernels::mix(key, index + 1) % sampling_.vocabulary;
    }
  }

 private:
  Sampling sampling_;
};

Cuts cuts_of(const Sources& sources, bool split_by_default) {
  if (sources.split.empty()) {
    return parse_split(split_by_default ? kMegatronSplit : "1");
  }
  return parse_split(sources.split);
}

Range range_of(const Sources& sources, const TokenFile& file, Split split) {
  const Cuts cuts = cuts_of(sources, file.index().has_value());
  return file.between(cuts[static_cast<int>(split)], cuts[static_cast<int>(split) + 1]);
}

// The parts of a blend share the places that one file is read at, so that a start stays quick.
std::int64_t places_in_each(const std::vector<Part>& parts) {
  return std::max<std::int64_t>(2, 256 / std::ssize(parts));
}

void check_length(const Sources& sources, const std::string& path, const TokenFile& file,
                  std::int64_t sequence) {
  if (file.tokens() == 0) {
    throw InputError("{} is empty", path);
  }
  if (const std::int64_t size = range_of(sources, file, Split::training).size(); size <= sequence) {
    const char* unit = file.format() == TokenFile::Format::text ? "byte" : "token";
    throw InputError("{} is too short: {} has {}, and --seq-length {} needs {}", path,
                     size == file.tokens() ? "it" : "its training split", format_count(size, unit),
                     sequence, sequence + 1);
  }
}

void check_not_raw(const Sources& sources, const std::string& path, const TokenFile& file) {
  if (file.format() == TokenFile::Format::text && names_tokenizer(sources)) {
    throw InputError(
        "{0} is text, and training does not tokenize. Run `backstay data prepare --input {0} "
        "--output-prefix OUT --append-eod` with the same tokenizer flags, and train on "
        "OUT_text_document. Without the tokenizer flags, a text is read as bytes",
        path);
  }
}

std::string identity_of_part(const Sources& sources, const Part& part, std::int64_t places) {
  const TokenFile file(part.path);
  std::string identity = file.fingerprint(places);
  // The other splits change no weight, and so may move.
  if (const Range range = range_of(sources, file, Split::training); range.size() < file.tokens()) {
    identity += fmt::format(", split for training after {}", range.end);
  }
  return identity;
}

}  // namespace

void resolve(Sources& sources, const Sampling& sampling) {
  if (sources.mock && !sources.paths.empty()) {
    throw InputError("--data-path and --mock-data exclude each other; give one");
  }
  if (cuts_of(sources, sources.mock)[1] == 0) {
    throw InputError("--split {} leaves nothing for training", sources.split);
  }
  for (std::string* path : {&sources.vocab_file, &sources.merge_file, &sources.tokenizer_model}) {
    if (!path->empty()) {
      *path = std::filesystem::absolute(*path);
    }
  }
  if (sources.mock) {
    return;
  }
  const std::vector<Part> parts = parse_blend(sources.paths);
  try {
    for (const Part& part : parts) {
      const TokenFile file(part.path);
      check_not_raw(sources, part.path, file);
      check_length(sources, part.path, file, sampling.sequence);
      file.check(sampling.vocabulary, places_in_each(parts));
    }
  } catch (const InputError& error) {
    throw InputError("--data-path: {}", error.what());
  }
  sources.paths = with_absolute_paths(sources.paths);
}

std::string identity_of(const Sources& sources, const Sampling&) {
  if (sources.mock) {
    return "mock data";
  }
  const std::vector<Part> parts = parse_blend(sources.paths);
  if (parts.size() == 1) {
    return identity_of_part(sources, parts.front(), places_in_each(parts));
  }
  std::string all;
  for (const Part& part : parts) {
    all +=
        fmt::format("{} {}\n", part.weight, identity_of_part(sources, part, places_in_each(parts)));
  }
  return fmt::format("a blend of {} with checksum {:08x} of their content, weights and split",
                     parts.size(), checksum(bytes_of(all)));
}

std::string describe(const Sources& sources) {
  if (sources.mock) {
    return "mock data";
  }
  const std::vector<Part> parts = parse_blend(sources.paths);
  return parts.size() == 1 ? std::filesystem::path(parts.front().path).filename().native()
                           : fmt::format("a blend of {} data sets", parts.size());
}

std::unique_ptr<Dataset> open_dataset(const Sources& sources, const Sampling& sampling,
                                      Split split) {
  if (sources.mock) {
    const Cuts cuts = cuts_of(sources, true);
    const bool empty = cuts[static_cast<int>(split)] == cuts[static_cast<int>(split) + 1];
    return empty ? nullptr : std::make_unique<MockData>(sampling_of(sampling, 0, split));
  }
  std::vector<Windows> filled;
  std::vector<std::int64_t> weights;
  for (const Part& part : parse_blend(sources.paths)) {
    TokenFile file(part.path);
    if (const Range range = range_of(sources, file, split); range.size() > sampling.sequence) {
      filled.emplace_back(std::move(file), range, sampling_of(sampling, filled.size(), split));
      weights.push_back(part.weight > 0 ? part.weight : filled.back().count());
    }
  }
  return filled.empty() ? nullptr : std::make_unique<Blend>(std::move(filled), weights);
}

}  // namespace backstay::data
