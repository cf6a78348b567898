#include "runtime/train/data/token_file.h"

#include <fcntl.h>

#include <cmath>
#include <filesystem>

#include "base/checksum.h"
#include "base/error.h"

namespace backstay::data {
namespace {

constexpr std::int64_t kBytesPerPlace = 64 * kKiB;
constexpr std::int64_t kSequencesPerPlace = 4096;

constexpr std::int64_t kLlmcHeaderBytes = 1024;
constexpr std::int32_t kLlmcMagic16 = 20240520;
constexpr std::int32_t kLlmcMagic32 = 20240801;

bool exists(const std::string& path) {
  std::error_code unreadable;
  return std::filesystem::exists(path, unreadable);
}

// The prefix of the .bin and .idx that `path` means, if it means such a pair.
std::optional<std::string> prefix_in(const std::string& path) {
  const int files = exists(path + ".bin") + exists(path + ".idx");
  if (files == 2 || (files == 1 && !exists(path))) {
    return path;
  }
  const std::string stem = path.substr(0, path.rfind('.'));
  if (path.ends_with(".idx") || (path.ends_with(".bin") && exists(stem + ".idx"))) {
    return stem;
  }
  return std::nullopt;
}

std::uint32_t spread_checksum(Bytes bytes, std::int64_t places, std::uint32_t sum) {
  for (const Range range : spread(std::ssize(bytes), places, kBytesPerPlace)) {
    sum = checksum(bytes.subspan(range.begin, range.size()), sum);
  }
  return sum;
}

}  // namespace

Mapping map_file(const std::string& path) try {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Fd file = open_file(path, O_RDONLY | O_NONBLOCK);
  if (std::filesystem::is_directory(path)) {
    throw Error("{} is a folder; give a file", path);
  }
  if (!std::filesystem::is_regular_file(path)) {
    throw Error("{} is not a regular file; save its content to one", path);
  }
  return Mapping::read_only(file, path);
} catch (const Error& error) {
  throw InputError("{}", error.what());
}

const char* decompressor_for(std::string_view start) {
  if (start.starts_with("\x1f\x8b")) {
    return "zcat";
  }
  return start.starts_with("\x28\xb5\x2f\xfd") ? "zstdcat" : nullptr;
}

TokenFile::TokenFile(const std::string& path) {
  if (const auto prefix = prefix_in(path)) {
    open_indexed(*prefix);
  } else if (!exists(path) && exists(path + "_text_document.idx")) {
    throw InputError("there is no {0} or {0}.idx; did you mean {0}_text_document?", path);
  } else {
    open_single(path);
  }
}

void TokenFile::open_indexed(const std::string& prefix) {
  format_ = Format::indexed;
  path_ = prefix + ".bin";
  index_file_ = map_file(prefix + ".idx");
  ids_ = map_file(path_);
  index_.emplace(index_file_.bytes(), std::ssize(ids_.bytes()), prefix + ".idx");
  type_ = index_->type();
  tokens_ = index_->tokens_before(index_->sequences());
}

void TokenFile::open_single(const std::string& path) {
  path_ = path;
  ids_ = map_file(path);
  tokens_ = std::ssize(ids_.bytes());
  const std::int32_t magic = tokens_ < 4 ? 0 : load<std::int32_t>(ids_.bytes(), 0);
  if (magic == kLlmcMagic16 || magic == kLlmcMagic32) {
    read_llmc_header();
  } else if (const char* program = decompressor_for(text_of(ids_.bytes()))) {
    throw InputError("{} is compressed; unpack it with {}", path, program);
  } else if (path.ends_with(".bin")) {
    throw InputError(
        "{} has no .idx beside it and no llm.c header; to read it as bytes, give it another ending",
        path);
  }
}

void TokenFile::read_llmc_header() {
  const Bytes bytes = ids_.bytes();
  if (std::ssize(bytes) < kLlmcHeaderBytes) {
    throw InputError("{} is cut short within its llm.c header", path_);
  }
  const bool narrow = load<std::int32_t>(bytes, 0) == kLlmcMagic16;
  if (const auto version = load<std::int32_t>(bytes, 4); version != (narrow ? 1 : 7)) {
    throw InputError("{} has an llm.c header of unknown version {}", path_, version);
  }
  format_ = Format::llmc;
  type_ = narrow ? kUint16 : kUint32;
  header_bytes_ = kLlmcHeaderBytes;
  tokens_ = load<std::uint32_t>(bytes, 8);
  if (const std::int64_t size = header_bytes_ + tokens_ * type_.bytes; size != std::ssize(bytes)) {
    throw InputError("{} has {} bytes, but the {} tokens in its llm.c header make {}", path_,
                     bytes.size(), tokens_, size);
  }
}

Range TokenFile::between(double from, double to) const {
  // Ties go to the even number, as in Megatron.
  const auto cut = [this](double share) -> std::int64_t {
    return index_ ? index_->tokens_before(std::llrint(share * index_->sequences()))
                  : std::llrint(share * tokens_);
  };
  return {cut(from), cut(to)};
}

void TokenFile::read(std::int64_t first, std::span<std::int32_t> ids,
                     std::int64_t vocabulary) const {
  const auto runs =
      index_ ? index_->locate({first, first + std::ssize(ids)})
             : std::vector{Index::Run{header_bytes_ + first * type_.bytes, std::ssize(ids)}};
  auto next = ids.begin();
  for (const Index::Run& run : runs) {
    const std::int64_t end = run.offset + run.tokens * type_.bytes;
    for (std::int64_t offset = run.offset; offset < end; offset += type_.bytes) {
      const std::int64_t id = type_.get(ids_.bytes(), offset);
      if (id < 0 || id >= vocabulary) {
        refuse(id, offset, vocabulary);
      }
      *next++ = id;
    }
  }
}

void TokenFile::refuse(std::int64_t id, std::int64_t offset, std::int64_t vocabulary) const {
  if (format_ == Format::text) {
    throw InputError("{} has byte {} at offset {}, outside --vocab-size {}; use 256", path_, id,
                     offset, vocabulary);
  }
  throw InputError(
      "{} has token id {} at offset {}, outside the vocabulary of {}; {}", path_, id, offset,
      vocabulary,
      id < 0 ? "the file is damaged" : "give its tokenizer's files, or a larger --vocab-size");
}

void TokenFile::check(std::int64_t vocabulary, std::int64_t places) const {
  if (format_ == Format::text && vocabulary > UINT8_MAX) {
    return;
  }
  if (index_) {
    for (const Range range : spread(index_->sequences(), places, kSequencesPerPlace)) {
      index_->check(range);
    }
  }
  std::vector<std::int32_t> ids;
  for (const Range range : spread(tokens_, places, kBytesPerPlace / type_.bytes)) {
    for (std::int64_t first = range.begin; first < range.end; first += std::ssize(ids)) {
      ids.resize(std::min(kBytesPerPlace, range.end - first));
      read(first, ids, vocabulary);
    }
  }
}

std::string TokenFile::fingerprint(std::int64_t places) const {
  const std::uint32_t sum = spread_checksum(ids_.bytes(), places, 0);
  if (index_) {
    return fmt::format("{} tokens in {} sequences with checksum {:08x}", tokens_,
                       index_->sequences(), spread_checksum(index_file_.bytes(), places, sum));
  }
  return fmt::format("{} {} with checksum {:08x}", tokens_,
                     format_ == Format::text ? "bytes" : "tokens", sum);
}

}  // namespace backstay::data
