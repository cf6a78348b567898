#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

// What the trainer asks of its data. Everything here throws InputError for bad flags or files.
namespace backstay::data {

struct Sources {
  // --data-path's words: prefixes or files, or pairs of a weight and one of those.
  std::vector<std::string> paths;
  bool mock = false;
  // Empty if --split was not given.
  std::string split;
  std::string tokenizer_type;
  std::string vocab_file;
  std::string merge_file;
  std::string tokenizer_model;
};

struct Sampling {
  std::int64_t sequence = 0;
  std::int64_t vocabulary = 0;
  std::int64_t seed = 0;
};

enum class Split { training, validation, test };

// An endless sequence of samples, each a function of the seed and its index alone. So the step
// tells the position in the data, whatever the number of ranks. Thread-safe.
class Dataset {
 public:
  virtual ~Dataset() = default;

  // Fills a sequence's worth of tokens, and of the tokens that follow each.
  virtual void read(std::int64_t sample, std::span<std::int32_t> tokens,
                    std::span<std::int32_t> targets) const = 0;
};

// The number of ids that the tokenizer has; 0 if none is named.
std::int64_t vocabulary_of(const Sources& sources);

// Refuses what can't be trained on, and makes paths absolute. It reads small files whole and large
// ones in places, so `Dataset::read` may yet refuse a sample.
void resolve(Sources& sources, const Sampling& sampling);

// Tells data sets apart by content, weights and split, and not by path. Checkpoints store it.
std::string identity_of(const Sources& sources, const Sampling& sampling);

// A few words for the title line.
std::string describe(const Sources& sources);

// Null if that split is too small for one sample.
std::unique_ptr<Dataset> open_dataset(const Sources& sources, const Sampling& sampling,
                                      Split split);

}  // namespace backstay::data
