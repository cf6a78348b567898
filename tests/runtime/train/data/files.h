#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <numeric>

#include "base/error.h"
#include "runtime/train/data/dataset.h"

namespace backstay::data {

using Numbers = std::vector<std::int64_t>;

// `count` numbers from `first` on.
inline Numbers counting(std::int64_t count, std::int64_t first = 0) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

inline std::string packed(const Numbers& numbers, int width) {
  std::string bytes;
  for (const std::int64_t& number : numbers) {
    bytes.append(reinterpret_cast<const char*>(&number), width);
  }
  return bytes;
}

// A sample's tokens, and then its last target.
inline Numbers window_of(const Dataset& dataset, std::int64_t sample, std::int64_t sequence) {
  std::vector<std::int32_t> tokens(sequence);
  std::vector<std::int32_t> targets(sequence);
  dataset.read(sample, tokens, targets);
  EXPECT_TRUE(std::equal(tokens.begin() + 1, tokens.end(), targets.begin()));
  tokens.push_back(targets.back());
  return {tokens.begin(), tokens.end()};
}

template <class Action>
std::string refusal_of(Action action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

inline std::string refusal(Sources sources, const Sampling& sampling = {4, 1000, 1}) {
  return refusal_of([&] { resolve(sources, sampling); });
}

// A test with a folder of its own, and its own writers of the formats.
class Files : public testing::Test {
 protected:
  struct Dtype {
    int code = 8;
    int width = 2;
  };

  void SetUp() override { std::filesystem::create_directories(folder); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  std::string write(const std::string& name, const std::string& bytes) const {
    std::ofstream(folder + name) << bytes;
    return folder + name;
  }

  static void patch(const std::string& path, std::int64_t offset, const std::string& bytes) {
    std::fstream(path).seekp(offset) << bytes;
  }

  static std::string header(Dtype dtype, std::int64_t sequences, std::int64_t boundaries) {
    return std::string("MMIDIDX\0\0", 9) + packed({1}, 8) + packed({dtype.code}, 1) +
           packed({sequences, boundaries}, 8);
  }

  // Each sequence is a document. With no offsets, they follow each other.
  void write_index(const std::string& name, Dtype dtype, const Numbers& lengths,
                   Numbers offsets = {}) const {
    for (std::int64_t end = 0; offsets.size() < lengths.size();) {
      offsets.push_back(end);
      end += lengths[offsets.size() - 1] * dtype.width;
    }
    const std::int64_t count = std::ssize(lengths);
    write(name + ".idx", header(dtype, count, count + 1) + packed(lengths, 4) + packed(offsets, 8) +
                             packed(counting(count + 1), 8));
  }

  // Its ids count up from `first`. Returns the prefix.
  std::string write_pair(const std::string& name, const Numbers& lengths, std::int64_t first = 0,
                         Dtype dtype = {8, 2}) const {
    write_index(name, dtype, lengths);
    const std::int64_t tokens = std::reduce(lengths.begin(), lengths.end());
    write(name + ".bin", packed(counting(tokens, first), dtype.width));
    return folder + name;
  }

  std::string write_llmc(const std::string& name, const Numbers& ids, int width) const {
    Numbers words = {width == 2 ? 20240520 : 20240801, width == 2 ? 1 : 7, std::ssize(ids)};
    words.resize(256);
    return write(name, packed(words, 4) + packed(ids, width));
  }

  const std::string folder = testing::TempDir() + "backstay-data-" + std::to_string(getpid()) + "/";
};

}  // namespace backstay::data
