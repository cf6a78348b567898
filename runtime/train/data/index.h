#pragma once

#include <string>
#include <vector>

#include "runtime/train/data/range.h"
#include "runtime/train/data/token_type.h"

namespace backstay::data {

// Reads Megatron's .idx file in place. Its sequences must lie in the .bin in order, and tokens are
// numbered through them all. Each call checks the entries that it relies on, and throws InputError.
// Thread-safe.
class Index {
 public:
  static constexpr std::string_view kMagic{"MMIDIDX\0\0", 9};
  static constexpr std::uint64_t kVersion = 1;
  static constexpr std::int64_t kHeaderBytes = 34;

  // Consecutive tokens of one sequence.
  struct Run {
    std::int64_t offset = 0;
    std::int64_t tokens = 0;
  };

  // `bytes` must outlive this. Takes constant time, unless the sequences have gaps between them.
  Index(Bytes bytes, std::int64_t bin_bytes, std::string name);

  const TokenType& type() const { return type_; }
  std::int64_t sequences() const { return sequences_; }
  std::int64_t documents() const { return documents_; }
  // Takes 0 to sequences().
  std::int64_t tokens_before(std::int64_t sequence) const;
  // Where these tokens lie in the .bin.
  std::vector<Run> locate(Range tokens) const;
  void check(Range sequences) const;

 private:
  void read_header();
  bool seems_packed() const;
  void count_tokens();
  void check_one(std::int64_t sequence) const;
  std::int64_t length(std::int64_t sequence) const;
  std::int64_t offset(std::int64_t sequence) const;
  std::int64_t end_of_previous(std::int64_t sequence) const;
  std::int64_t position(std::int64_t sequence) const;

  Bytes bytes_;
  std::int64_t bin_bytes_;
  std::string name_;
  TokenType type_{};
  std::int64_t sequences_ = 0;
  std::int64_t documents_ = 0;
  // With no gaps, as Megatron writes it, an offset tells how many tokens come before it.
  bool packed_ = true;
  // Otherwise these do, for sequences at even steps.
  std::vector<std::int64_t> milestones_;
};

}  // namespace backstay::data
