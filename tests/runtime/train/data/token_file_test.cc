#include "runtime/train/data/token_file.h"

#include <fcntl.h>
#include <sys/inotify.h>

#include "tests/runtime/train/data/files.h"

namespace backstay::data {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class TokenFileTest : public Files {
 protected:
  static Numbers read(const TokenFile& file, std::int64_t first, std::int64_t count,
                      std::int64_t vocabulary = INT32_MAX) {
    std::vector<std::int32_t> ids(count);
    file.read(first, ids, vocabulary);
    return {ids.begin(), ids.end()};
  }
};

TEST_F(TokenFileTest, ReadsEveryIntegerTypeUpToItsHighestIds) {
  const std::vector<std::tuple<Dtype, std::string, std::int64_t>> types = {
      {{1, 1}, "uint8", 246},       {{2, 1}, "int8", 118},        {{3, 2}, "int16", 32758},
      {{4, 4}, "int32", 1'000'000}, {{5, 8}, "int64", 1'000'000}, {{8, 2}, "uint16", 65526}};
  for (const auto& [dtype, name, first] : types) {
    const TokenFile file(write_pair(name, {3, 0, 7}, first, dtype));
    EXPECT_EQ(file.type().name, name);
    EXPECT_EQ(file.tokens(), 10);
    EXPECT_EQ(file.index()->documents(), 3);
    EXPECT_EQ(read(file, 1, 9), counting(9, first + 1));
  }
}

TEST_F(TokenFileTest, PassesOverWhatAnIndexLeavesOut) {
  Numbers offsets;
  Numbers kept;
  for (const std::int64_t sequence : counting(128)) {
    offsets.push_back(2 * (5 * sequence + 3));
    kept.insert(kept.end(), {5 * sequence + 3, 5 * sequence + 4});
  }
  const std::string prefix = write_pair("pair", {1000});
  write_index("pair", {}, Numbers(128, 2), offsets);
  const TokenFile file(prefix);
  ASSERT_EQ(file.tokens(), 256);
  for (const std::int64_t first : counting(254)) {
    EXPECT_EQ(read(file, first, 3), Numbers(kept.begin() + first, kept.begin() + first + 3));
  }
}

TEST_F(TokenFileTest, ReadsPastFourGibibytesAndWritesNothing) {
  for (const Dtype dtype : {Dtype{8, 2}, Dtype{4, 4}}) {
    const std::string name = std::to_string(dtype.width);
    const std::string bin = write(name + ".bin", "");
    // The last sequence lies past 2^32 tokens, too.
    constexpr std::int64_t kBefore = 3LL * INT32_MAX;
    constexpr std::int64_t kEdge = 1LL << 32;
    write_index(name, dtype, {INT32_MAX, INT32_MAX, INT32_MAX, 5});
    patch(bin, kEdge - 2 * dtype.width, packed(counting(4, 40000), dtype.width));
    patch(bin, kBefore * dtype.width, packed(counting(5, 50000), dtype.width));

    // Root may write anywhere, so permissions would prove nothing. Opening to write is an event.
    const Fd watch(inotify_init1(IN_NONBLOCK));
    ASSERT_GE(inotify_add_watch(watch.get(), folder.c_str(), IN_CREATE | IN_CLOSE_WRITE), 0);
    {
      Sources sources = {.paths = {folder + name}, .split = "3,1"};
      const Sampling sampling = {4, 60000, 1};
      resolve(sources, sampling);
      EXPECT_THAT(identity_of(sources, sampling), HasSubstr("6442450946 tokens in 4 sequences"));
      EXPECT_EQ(window_of(*open_dataset(sources, sampling, Split::validation), 0, 4),
                counting(5, 50000));
      EXPECT_EQ(read(TokenFile(bin), kEdge / dtype.width - 2, 4), counting(4, 40000));
      EXPECT_EQ(read(TokenFile(bin), kBefore - 1, 3), (Numbers{0, 50000, 50001}));
    }
    std::array<char, 4096> events;
    EXPECT_EQ(::read(watch.get(), events.data(), events.size()), -1);
  }
}

TEST_F(TokenFileTest, OpensBillionsOfSequencesWithoutReadingThem) {
  // All but the last are empty, which a sparse file says for free.
  constexpr std::int64_t kSequences = 5'000'000'000;
  const std::string prefix = write_pair("pair", {5});
  write("pair.idx", header({}, kSequences, 2));
  patch(prefix + ".idx", 34 + 4 * (kSequences - 1), packed({5}, 4));
  patch(prefix + ".idx", 34 + 12 * kSequences, packed({0, kSequences}, 8));
  // Whatever read them all would meet this.
  patch(prefix + ".idx", 34 + 4 * 123'456'789, packed({-1}, 4));
  Sources sources = {.paths = {prefix}, .split = "1"};
  resolve(sources, {4, 10, 1});
  EXPECT_EQ(window_of(*open_dataset(sources, {4, 10, 1}, Split::training), 1'000'000'000, 4),
            counting(5));
}

TEST_F(TokenFileTest, RefusesADamagedIndexByName) {
  constexpr std::int64_t kOffsets = 34 + 4 * 3;
  const std::vector<std::tuple<std::int64_t, std::string, std::string>> damage = {
      {0, "X", "is not a Megatron index"},
      {0, "TNTIDX", "--data-impl lazy or cached"},
      {9, packed({2}, 1), "version 2"},
      {17, packed({6}, 1), "dtype code 6"},
      {18, packed({4}, 8), "is cut short"},
      {18, packed({1LL << 62}, 8), "is cut short"},
      {26, packed({-1}, 8), "is cut short"},
      {38, packed({-5}, 4), "sequence 1 a length of -5"},
      {38, packed({6}, 4), "sequence 2 at offset 20, but sequence 1 ends at 22"},
      {kOffsets + 8, packed({-2}, 8), "sequence 1, of 5 tokens, at offset -2"},
      {kOffsets + 8, packed({INT64_MAX}, 8), "sequence 1, of 5 tokens, at offset 92233720"},
      {kOffsets + 8, packed({11}, 8), "sequence 1 at offset 11, in the middle"},
      {kOffsets + 8, packed({8}, 8), "sequence 1 at offset 8, but sequence 0 ends at 10"},
      {kOffsets + 8, packed({12}, 8), "sequence 1 ends at 22"},
      {kOffsets + 16, packed({22}, 8), "its .bin has 30 bytes"}};
  for (const auto& [offset, bytes, cause] : damage) {
    const std::string prefix = write_pair("pair", {5, 5, 5});
    patch(prefix + ".idx", offset, bytes);
    EXPECT_THAT(refusal({.paths = {prefix}}), AllOf(HasSubstr(prefix + ".idx"), HasSubstr(cause)));
  }
}

TEST_F(TokenFileTest, RefusesHalfAPairAndDamagedLlmcFiles) {
  const std::string prefix = write_pair("pair", {5, 5});
  std::filesystem::resize_file(prefix + ".bin", 19);
  EXPECT_THAT(refusal({.paths = {prefix}}), HasSubstr("its .bin has 19 bytes"));
  std::filesystem::remove(prefix + ".idx");
  EXPECT_THAT(refusal({.paths = {prefix}}), HasSubstr("pair.idx: No such file"));
  EXPECT_THAT(refusal({.paths = {prefix + ".bin"}}), HasSubstr("has no .idx beside it"));

  const std::string llmc = write_llmc("tokens.bin", counting(10), 2);
  std::filesystem::resize_file(llmc, 1040);
  EXPECT_THAT(refusal({.paths = {llmc}}), HasSubstr("1040 bytes, but the 10 tokens"));
  patch(llmc, 4, packed({3}, 4));
  EXPECT_THAT(refusal({.paths = {llmc}}), HasSubstr("unknown version 3"));
  std::filesystem::resize_file(llmc, 6);
  EXPECT_THAT(refusal({.paths = {llmc}}), HasSubstr("cut short"));
}

TEST_F(TokenFileTest, RefusesAnIdOutsideTheVocabularyByName) {
  EXPECT_THAT(refusal({.paths = {write_pair("high", {5, 6}, 990)}}),
              HasSubstr("high.bin has token id 1000 at offset 20"));
  EXPECT_THAT(refusal({.paths = {write_pair("low", {9}, -1, {4, 4})}}),
              HasSubstr("low.bin has token id -1 at offset 0"));
  EXPECT_THAT(refusal({.paths = {write_pair("long", {9}, 1LL << 32, {5, 8})}}),
              HasSubstr("token id 4294967296"));
  EXPECT_THAT(refusal({.paths = {write_llmc("llmc", counting(9, 1LL << 31), 4)}}),
              HasSubstr("token id 2147483648 at offset 1024"));
}

TEST_F(TokenFileTest, DamageThatOpeningMissesIsRefusedWhenItIsRead) {
  constexpr std::int64_t kSequences = 200'000;
  const std::string prefix = write_pair("pair", Numbers(kSequences, 2), 0, {4, 4});
  patch(prefix + ".bin", 4 * 30'000, packed({-7}, 4));
  for (const std::int64_t wrong : Numbers{0, 80'004, 1'000'000, INT64_MAX, INT64_MIN}) {
    patch(prefix + ".idx", 34 + 4 * kSequences + 8 * 10'000, packed({wrong}, 8));
    const TokenFile file(prefix);
    EXPECT_THAT(refusal_of([&] { read(file, 19'995, 10); }), HasSubstr("sequence 10000"));
    EXPECT_THAT(refusal_of([&] { read(file, 29'995, 10); }), HasSubstr("token id -7"));
    EXPECT_EQ(read(file, 300'000, 10), counting(10, 300'000));
  }
}

}  // namespace
}  // namespace backstay::data
