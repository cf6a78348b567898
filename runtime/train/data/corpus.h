#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace backstay::data {

// What one document is: a line of JSON Lines, or a part of a text.
enum class Documents { json, lines, paragraphs, files };

// Whole documents of one file, with every line ending made LF.
struct Batch {
  std::string text;
  Documents documents = Documents::lines;
  std::string path;
  std::int64_t first_line = 1;
  // Read from the file since the batch before.
  std::uint64_t bytes = 0;
};

// Reads files or pipes in batches, once. Throws InputError.
class Corpus {
 public:
  // With no `documents`, each file's name or first character chooses json or lines.
  Corpus(std::vector<std::string> paths, std::optional<Documents> documents);

  // A pipe counts as empty.
  std::uint64_t total_bytes() const { return total_bytes_; }
  std::optional<Batch> next();

 private:
  void open(const std::string& path);
  bool read_more();
  std::size_t end_of_documents(std::size_t searched) const;
  Batch take(std::size_t size);

  std::vector<std::string> paths_;
  std::optional<Documents> documents_;
  std::uint64_t total_bytes_ = 0;
  std::size_t opened_ = 0;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  Batch pending_;
  bool after_return_ = false;
};

}  // namespace backstay::data
