#pragma once

#include <string>
#include <vector>

#include "base/fd.h"
#include "runtime/train/data/token_type.h"

namespace backstay::data {

struct TokenizedDocuments {
  std::vector<std::int32_t> ids;
  // Of the sequences, which share out the ids.
  std::vector<std::int32_t> lengths;
  // For each document, how many sequences it and those before it have.
  std::vector<std::int64_t> document_ends;
};

// PATH.partial, which only one process writes, and which is removed unless it becomes PATH.
class PartialFile {
 public:
  // Throws InputError.
  explicit PartialFile(const std::string& path);
  ~PartialFile();

  const std::string& name() const { return name_; }
  const Fd& fd() const { return fd_; }
  void append(Bytes bytes) const { write_all(fd_, bytes, name_); }
  void rewind() const;
  void publish();

 private:
  std::string path_;
  std::string name_;
  Fd fd_;
};

// Writes a .bin and its .idx in bounded memory. Neither name is touched before `publish`.
class PairWriter {
 public:
  // The type is kUint16 or kInt32.
  PairWriter(const std::string& prefix, const TokenType& type);

  void append(const TokenizedDocuments& documents);
  // Completes the files, and makes them durable.
  void finish();
  // A crash in here may leave a .bin with no .idx, but never with another's.
  void publish();

  const std::string& prefix() const { return prefix_; }
  std::vector<std::string> partial_files() const;
  std::int64_t documents() const { return documents_; }
  std::int64_t tokens() const { return tokens_; }

 private:
  std::string prefix_;
  TokenType type_;
  PartialFile bin_;
  PartialFile index_;
  // These come last in the index, and wait here until the sequences have been counted.
  PartialFile boundaries_;
  std::int64_t sequences_ = 0;
  std::int64_t documents_ = 0;
  std::int64_t tokens_ = 0;
};

}  // namespace backstay::data
