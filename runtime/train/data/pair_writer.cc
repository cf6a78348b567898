#include "runtime/train/data/pair_writer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/error.h"
#include "runtime/train/data/index.h"

namespace backstay::data {
namespace {

constexpr std::int64_t kEntriesAtOnce = 16 * kKiB;

template <class Number>
Bytes bytes_in(const std::vector<Number>& numbers) {
  return std::as_bytes(std::span(numbers));
}

// Has `use` go through `count` numbers from where the file stands, some at a time.
template <class Number, class Use>
void read_back(const Fd& file, const std::string& name, std::int64_t count, Use use) {
  for (std::vector<Number> numbers; count > 0; count -= std::ssize(numbers)) {
    numbers.resize(std::min(count, kEntriesAtOnce));
    read_all(file, std::as_writable_bytes(std::span(numbers)), name);
    use(numbers);
  }
}

bool has_name(const Fd& file, const std::string& name) {
  struct stat opened {};
  struct stat named {};
  return fstat(file.get(), &opened) == 0 && stat(name.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

}  // namespace

PartialFile::PartialFile(const std::string& path) try : path_(path), name_(path + ".partial") {
  fd_ = open_file(name_, O_RDWR | O_CREAT);
  // Some shared file systems have no locks. The last holder may have just published this file.
  if ((flock(fd_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) || !has_name(fd_, name_)) {
    throw Error("another command is writing {}", path_);
  }
  checked(ftruncate(fd_.get(), 0), "empty", name_);
} catch (const Error& error) {
  throw InputError("--output-prefix: {}", error.what());
}

PartialFile::~PartialFile() {
  if (fd_) {
    unlink(name_.c_str());
  }
}

void PartialFile::rewind() const {
  checked(lseek(fd_.get(), 0, SEEK_SET), "seek in", name_);
}

void PartialFile::publish() {
  checked(rename(name_.c_str(), path_.c_str()), "replace", path_);
  checked(close(fd_.release()), "close", path_);
}

PairWriter::PairWriter(const std::string& prefix, const TokenType& type)
    : prefix_(prefix),
      type_(type),
      bin_(prefix + ".bin"),
      index_(prefix + ".idx"),
      boundaries_(prefix + ".documents") {
  index_.append(std::array<std::byte, Index::kHeaderBytes>{});
  boundaries_.append(bytes_in<std::int64_t>({0}));
}

void PairWriter::append(const TokenizedDocuments& documents) {
  if (type_.code == kUint16.code) {
    bin_.append(bytes_in(std::vector<std::uint16_t>(documents.ids.begin(), documents.ids.end())));
  } else {
    bin_.append(bytes_in(documents.ids));
  }
  index_.append(bytes_in(documents.lengths));
  std::vector<std::int64_t> ends = documents.document_ends;
  for (std::int64_t& end : ends) {
    end += sequences_;
  }
  boundaries_.append(bytes_in(ends));
  sequences_ += std::ssize(documents.lengths);
  documents_ += std::ssize(ends);
  tokens_ += std::ssize(documents.ids);
}

void PairWriter::finish() {
  const Fd written = open_file(index_.name(), O_RDONLY);
  checked(lseek(written.get(), Index::kHeaderBytes, SEEK_SET), "seek in", index_.name());
  std::int64_t offset = 0;
  read_back<std::int32_t>(written, index_.name(), sequences_, [&](const auto& lengths) {
    std::vector<std::int64_t> offsets(lengths.size());
    std::ranges::transform(lengths, offsets.begin(), [&](std::int32_t length) {
      return std::exchange(offset, offset + length * type_.bytes);
    });
    index_.append(bytes_in(offsets));
  });
  boundaries_.rewind();
  read_back<std::int64_t>(boundaries_.fd(), boundaries_.name(), documents_ + 1,
                          [&](const auto& boundaries) { index_.append(bytes_in(boundaries)); });

  index_.rewind();
  index_.append(bytes_of(Index::kMagic));
  index_.append(bytes_in<std::uint64_t>({Index::kVersion}));
  index_.append(bytes_in<std::uint8_t>({type_.code}));
  index_.append(bytes_in<std::int64_t>({sequences_, documents_ + 1}));
  for (const PartialFile* file : {&bin_, &index_}) {
    checked(fsync(file->fd().get()), "sync", file->name());
  }
}

void PairWriter::publish() {
  std::filesystem::remove(prefix_ + ".idx");
  bin_.publish();
  index_.publish();
  const std::string folder = std::filesystem::absolute(prefix_ + ".idx").parent_path();
  // Buckets that are mounted as folders can't do this, and need not.
  fsync(open_file(folder, O_RDONLY | O_DIRECTORY).get());
}

std::vector<std::string> PairWriter::partial_files() const {
  return {bin_.name(), index_.name(), boundaries_.name()};
}

}  // namespace backstay::data
