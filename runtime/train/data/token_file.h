#pragma once

#include <optional>
#include <string>

#include "base/mapping.h"
#include "runtime/train/data/index.h"

namespace backstay::data {

// Maps a regular file. Throws InputError.
Mapping map_file(const std::string& path);

// The program that unpacks a file that starts so; null if it isn't compressed.
const char* decompressor_for(std::string_view start);

// The tokens that one word of --data-path names, mapped for reading. Throws InputError.
// Thread-safe.
class TokenFile {
 public:
  enum class Format { text, llmc, indexed };

  // The prefix of a .bin and .idx, either of those, an llm.c file, or a text.
  explicit TokenFile(const std::string& path);

  Format format() const { return format_; }
  const TokenType& type() const { return type_; }
  std::int64_t tokens() const { return tokens_; }
  // Only the indexed format has one.
  const std::optional<Index>& index() const { return index_; }

  // The tokens between two shares, from 0 to 1: of the sequences, where there is an index.
  Range between(double from, double to) const;
  // Fills `ids` from token `first` on. Each must be below `vocabulary`.
  void read(std::int64_t first, std::span<std::int32_t> ids, std::int64_t vocabulary) const;

  // These two look at all of a small file, and at that many places in a large one.
  void check(std::int64_t vocabulary, std::int64_t places) const;
  std::string fingerprint(std::int64_t places) const;

 private:
  void open_indexed(const std::string& prefix);
  void open_single(const std::string& path);
  void read_llmc_header();
  [[noreturn]] void refuse(std::int64_t id, std::int64_t offset, std::int64_t vocabulary) const;

  Format format_ = Format::text;
  TokenType type_ = kUint8;
  std::int64_t tokens_ = 0;
  // Of the file that has the ids.
  std::string path_;
  Mapping ids_;
  std::int64_t header_bytes_ = 0;
  Mapping index_file_;
  std::optional<Index> index_;
};

}  // namespace backstay::data
