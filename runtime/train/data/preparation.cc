#include "runtime/train/data/preparation.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>

#include "base/error.h"
#include "base/in_parallel.h"
#include "runtime/train/data/documents.h"
#include "runtime/train/data/tokenizer_files.h"

namespace backstay::data {
namespace {

// Megatron's bound.
constexpr std::int64_t kWideVocabulary = 65500;

Tokenizer load_tokenizer(const Sources& sources) {
  switch (tokenizer_kind(sources)) {
    case TokenizerKind::byte_pairs:
      return load_byte_pairs(sources.vocab_file, sources.merge_file);
    case TokenizerKind::sentence_pieces:
      return load_sentence_pieces(sources.tokenizer_model);
    case TokenizerKind::none:
      break;
  }
  throw InputError(
      "there is no tokenizer; give --vocab-file and --merge-file, or --tokenizer-model");
}

// Keeps signals from this thread while it lives, so that Ctrl-C can't come between two renames.
class HeldSignals {
 public:
  HeldSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  ~HeldSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

// Lets threads take batches in turn, work on them at once, and deliver them in that same order.
// Failures wait their turn too, so the one that is reported is the first in the input.
class Relay {
 public:
  explicit Relay(Corpus& corpus) : corpus_(corpus) {}

  // `work` turns a batch into the action that delivers it.
  void run(const std::function<std::function<void()>(Batch&)>& work) {
    while (!failed_) {
      std::unique_lock taking(taking_);
      const std::int64_t turn = taken_++;
      std::function<void()> deliver;
      try {
        std::optional<Batch> batch = exhausted_ ? std::nullopt : take();
        taking.unlock();
        if (!batch) {
          return;
        }
        deliver = work(*batch);
      } catch (...) {
        deliver = [error = std::current_exception()] { std::rethrow_exception(error); };
      }
      in_turn(turn, deliver);
    }
  }

 private:
  std::optional<Batch> take() {
    // It stays so if reading throws.
    exhausted_ = true;
    std::optional<Batch> batch = corpus_.next();
    exhausted_ = !batch;
    return batch;
  }

  void in_turn(std::int64_t turn, const std::function<void()>& deliver) {
    std::unique_lock lock(delivering_);
    changed_.wait(lock, [&] { return failed_ || delivered_ == turn; });
    if (failed_) {
      return;
    }
    try {
      deliver();
    } catch (...) {
      failed_ = true;
      changed_.notify_all();
      throw;
    }
    ++delivered_;
    changed_.notify_all();
  }

  Corpus& corpus_;
  std::mutex taking_;
  std::int64_t taken_ = 0;
  bool exhausted_ = false;
  std::mutex delivering_;
  std::condition_variable changed_;
  std::int64_t delivered_ = 0;
  std::atomic<bool> failed_ = false;
};

}  // namespace

Preparation::Preparation(PrepareOptions options)
    : options_(std::move(options)),
      corpus_(options_.inputs, options_.documents),
      tokenizer_(load_tokenizer(options_.tokenizer)) {
  if (options_.append_eod && !tokenizer_.end_of_document) {
    throw InputError("--append-eod: the tokenizer has no <|endoftext|> or end-of-sentence token");
  }
  begin_outputs();
}

void Preparation::begin_outputs() {
  // If this fails, opening the first file says why.
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(options_.output_prefix).parent_path(),
                                      ignored);
  for (const std::string& key : options_.keys) {
    if (std::ranges::count(options_.keys, key) > 1) {
      throw InputError("--json-keys has {} twice", key);
    }
    const std::string prefix = fmt::format("{}_{}_document", options_.output_prefix, key);
    outputs_.emplace_back(prefix, tokenizer_.size < kWideVocabulary ? kUint16 : kInt32);
    for (const std::string& path : {prefix + ".bin", prefix + ".idx"}) {
      if (!options_.overwrite && std::filesystem::exists(path)) {
        throw InputError("{} exists; give another --output-prefix, or --overwrite", path);
      }
    }
  }
}

void Preparation::run(const Meter& meter) {
  Relay relay(corpus_);
  in_parallel(options_.workers, [&](int) {
    const Encoder encode = tokenizer_.new_encoder();
    relay.run([&](Batch& batch) {
      return [&, bytes = batch.bytes, tokenized = tokenize(batch, encode)] {
        for (std::size_t key = 0; key < outputs_.size(); ++key) {
          outputs_[key].append(tokenized[key]);
        }
        meter(bytes);
      };
    });
    return true;
  });
  if (std::ranges::all_of(outputs_, [](const PairWriter& pair) { return pair.tokens() == 0; })) {
    throw InputError("--input has no text in it");
  }
  std::ranges::for_each(outputs_, &PairWriter::finish);
  const HeldSignals held;
  std::ranges::for_each(outputs_, &PairWriter::publish);
}

// A text with no tokens makes no sequence, and a document with none has no end token.
std::vector<TokenizedDocuments> Preparation::tokenize(Batch& batch, const Encoder& encode) const {
  std::vector<TokenizedDocuments> by_key(outputs_.size());
  read_documents(batch, options_.keys, [&](std::size_t key, const auto& texts) {
    auto& [ids, lengths, document_ends] = by_key[key];
    const std::size_t sequences = lengths.size();
    for (const std::string_view text : texts) {
      const std::size_t before = ids.size();
      encode(text, ids);
      if (ids.size() > before) {
        lengths.push_back(ids.size() - before);
      }
    }
    if (options_.append_eod && lengths.size() > sequences) {
      ids.push_back(*tokenizer_.end_of_document);
      ++lengths.back();
    }
    document_ends.push_back(std::ssize(lengths));
  });
  return by_key;
}

}  // namespace backstay::data
