#include "runtime/train/data/corpus.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/units.h"
#include "runtime/train/data/token_file.h"

namespace backstay::data {
namespace {

constexpr std::size_t kBatchBytes = 256 * kKiB;
constexpr std::size_t kLargestDocument = 256 * kMiB;
constexpr std::size_t kNowhere = std::string_view::npos;

[[noreturn]] void refuse_unreadable(const std::string& path) {
  throw InputError("--input: cannot read {}: {}", path, std::strerror(errno));
}

void check_is_text(const std::string& path, std::string_view start) {
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) {
    throw InputError("{} is UTF-16; save it as UTF-8", path);
  }
  if (const char* program = decompressor_for(start)) {
    throw InputError("{0} is compressed; give --input <({1} {0})", path, program);
  }
}

Documents documents_in(const std::filesystem::path& path, std::string_view start) {
  const std::string ending = path.extension();
  const std::size_t first = start.find_first_not_of(" \t\n\xef\xbb\xbf");
  const bool is_json = ending == ".json" || ending == ".jsonl" || ending == ".ndjson" ||
                       (ending != ".txt" && first != kNowhere && start[first] == '{');
  return is_json ? Documents::json : Documents::lines;
}

}  // namespace

Corpus::Corpus(std::vector<std::string> paths, std::optional<Documents> documents)
    : paths_(std::move(paths)), documents_(documents) {
  for (const std::string& path : paths_) {
    if (access(path.c_str(), R_OK) != 0) {
      refuse_unreadable(path);
    }
    if (std::filesystem::is_directory(path)) {
      throw InputError("--input: {} is a folder; name the files in it", path);
    }
    total_bytes_ += std::filesystem::is_regular_file(path) ? std::filesystem::file_size(path) : 0;
  }
}

std::optional<Batch> Corpus::next() {
  std::size_t searched = pending_.text.size();
  if (!file_) {
    if (opened_ == paths_.size()) {
      return std::nullopt;
    }
    open(paths_[opened_++]);
  }
  for (; read_more(); searched = pending_.text.size()) {
    if (const std::size_t end = end_of_documents(searched); end > 0) {
      return take(end);
    }
    if (pending_.text.size() > kLargestDocument) {
      throw InputError("{}, line {}: a document may have at most {}", pending_.path,
                       pending_.first_line, format_bytes(kLargestDocument));
    }
  }
  file_.reset();
  return take(pending_.text.size());
}

void Corpus::open(const std::string& path) {
  file_.reset(std::fopen(path.c_str(), "rbe"));
  if (!file_) {
    refuse_unreadable(path);
  }
  pending_ = {.path = path};
  after_return_ = false;
  read_more();
  check_is_text(path, pending_.text);
  pending_.documents = documents_.value_or(documents_in(path, pending_.text));
}

bool Corpus::read_more() {
  std::string& text = pending_.text;
  std::size_t kept = text.size();
  text.resize(kept + kBatchBytes);
  const std::string_view fresh(&text[kept], std::fread(&text[kept], 1, kBatchBytes, file_.get()));
  if (std::ferror(file_.get()) != 0) {
    refuse_unreadable(pending_.path);
  }
  if (!after_return_ && fresh.find('\r') == kNowhere) {
    kept += fresh.size();
  } else {
    for (const char byte : fresh) {
      if (!std::exchange(after_return_, byte == '\r') || byte != '\n') {
        text[kept++] = byte == '\r' ? '\n' : byte;
      }
    }
  }
  text.resize(kept);
  pending_.bytes += fresh.size();
  return !fresh.empty();
}

// Where the last whole document ends, or 0. None ends before `searched`.
std::size_t Corpus::end_of_documents(std::size_t searched) const {
  const std::string_view text = pending_.text;
  for (std::size_t end = text.size(); pending_.documents != Documents::files && end > searched;
       --end) {
    if (text[end - 1] == '\n') {
      const std::size_t last = text.substr(0, end - 1).find_last_not_of(" \t");
      if (pending_.documents != Documents::paragraphs || last == kNowhere || text[last] == '\n') {
        return end;
      }
    }
  }
  return 0;
}

Batch Corpus::take(std::size_t size) {
  Batch batch = std::exchange(pending_, Batch{pending_.text.substr(size), pending_.documents,
                                              pending_.path, pending_.first_line});
  batch.text.resize(size);
  for (std::size_t at = 0; (at = batch.text.find('\n', at)) != kNowhere; ++at) {
    ++pending_.first_line;
  }
  return batch;
}

}  // namespace backstay::data
