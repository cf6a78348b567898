#pragma once

#include <deque>
#include <functional>

#include "runtime/train/data/corpus.h"
#include "runtime/train/data/pair_writer.h"
#include "runtime/train/data/tokenizer.h"

namespace backstay::data {

struct PrepareOptions {
  std::vector<std::string> inputs;
  std::optional<Documents> documents;
  std::vector<std::string> keys = {"text"};
  // Only its tokenizer counts.
  Sources tokenizer;
  bool append_eod = false;
  std::string output_prefix;
  bool overwrite = false;
  int workers = 1;
};

// Tokenizes a corpus into one .bin and .idx for each key, as Megatron's preprocess_data.py does.
// Their bytes don't depend on the number of workers. Bad flags and input throw InputError.
class Preparation {
 public:
  using Meter = std::function<void(std::uint64_t bytes)>;

  // Checks the options, and begins the partial files, which go with this unless `run` returns.
  explicit Preparation(PrepareOptions options);

  std::uint64_t input_bytes() const { return corpus_.total_bytes(); }
  const std::deque<PairWriter>& outputs() const { return outputs_; }
  // `meter` hears of the input's bytes as they are done, from one thread at a time.
  void run(const Meter& meter);

 private:
  void begin_outputs();
  std::vector<TokenizedDocuments> tokenize(Batch& batch, const Encoder& encode) const;

  PrepareOptions options_;
  Corpus corpus_;
  Tokenizer tokenizer_;
  std::deque<PairWriter> outputs_;
};

}  // namespace backstay::data
