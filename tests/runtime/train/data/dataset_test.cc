#include <sys/stat.h>

#include <map>
#include <set>

#include "tests/runtime/train/data/files.h"

namespace backstay::data {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAreArray;

class DatasetTest : public Files {
 protected:
  static constexpr Sampling kSampling = {.sequence = 4, .vocabulary = 60000, .seed = 1};

  // The first tokens of some samples, from data whose ids count up.
  static Numbers starts(const Sources& sources, Split split, std::int64_t first, std::int64_t count,
                        const Sampling& sampling = kSampling) {
    const auto dataset = open_dataset(sources, sampling, split);
    Numbers found;
    for (const std::int64_t sample : counting(count, first)) {
      const Numbers window = window_of(*dataset, sample, sampling.sequence);
      EXPECT_EQ(window, counting(sampling.sequence + 1, window[0]));
      found.push_back(window[0]);
    }
    return found;
  }

  static Numbers every_fourth(std::int64_t count, std::int64_t first = 0) {
    Numbers numbers;
    for (const std::int64_t index : counting(count)) {
      numbers.push_back(first + 4 * index);
    }
    return numbers;
  }

  static std::string identity(const Sources& sources) { return identity_of(sources, kSampling); }
};

TEST_F(DatasetTest, EachEpochReadsEveryWindowInAFreshOrder) {
  // The last token is only ever a target.
  for (const std::string& path :
       {write("text", packed(counting(201), 1)), write_llmc("narrow.bin", counting(201), 2),
        write_llmc("wide.bin", counting(201), 4), write_pair("pair", {3, 0, 1, 90, 0, 0, 107})}) {
    const Sources sources = {.paths = {path}, .split = "1"};
    std::set<Numbers> orders;
    for (const std::int64_t epoch : Numbers{0, 1, 2, 20'000'000, 1'000'000'000'000}) {
      const Numbers order = starts(sources, Split::training, 50 * epoch, 50);
      EXPECT_THAT(order, UnorderedElementsAreArray(every_fourth(50))) << path;
      EXPECT_TRUE(orders.insert(order).second);
    }
    EXPECT_FALSE(orders.contains(starts(sources, Split::training, 0, 50, {4, 60000, 2})));
    EXPECT_TRUE(orders.contains(starts(sources, Split::training, 50, 50)));
  }
}

// Stored checkpoints go on only if these stay as they are.
TEST_F(DatasetTest, SamplesAndIdentitiesNeverChange) {
  const Sources text = {.paths = {write("text", packed(counting(201), 1))}};
  EXPECT_THAT(starts(text, Split::training, 47, 6), ElementsAre(12, 96, 116, 92, 72, 24));
  EXPECT_EQ(identity(text), "201 bytes with checksum 79388146");
  std::filesystem::resize_file(text.paths[0], 20'000'000);
  patch(text.paths[0], 78'200, "seen");
  EXPECT_EQ(identity(text), "20000000 bytes with checksum d284b41c");

  const Sources mock = {.mock = true};
  EXPECT_THAT(window_of(*open_dataset(mock, kSampling, Split::training), 7, 4),
              ElementsAre(30033, 47791, 17525, 21667, 53670));
  EXPECT_EQ(identity(mock), "mock data");

  const Sources blend = {.paths = {"1", write_pair("a", Numbers(100, 5)), "2",
                                   write_pair("b", Numbers(100, 5), 1000)}};
  EXPECT_THAT(starts(blend, Split::training, 1'000'000'000, 4), ElementsAre(156, 1300, 1128, 252));
  EXPECT_EQ(identity(blend),
            "a blend of 2 with checksum 2442302d of their content, weights and split");
}

TEST_F(DatasetTest, IndexedDataIsSplitBySequencesAsMegatronDoes) {
  Sources sources = {.paths = {write_pair("pair", Numbers(1000, 9))}};
  EXPECT_THAT(starts(sources, Split::training, 0, 2180),
              UnorderedElementsAreArray(every_fourth(2180)));
  EXPECT_THAT(starts(sources, Split::validation, 0, 67),
              UnorderedElementsAreArray(every_fourth(67, 969 * 9)));
  EXPECT_THAT(starts(sources, Split::test, 0, 2),
              UnorderedElementsAreArray(every_fourth(2, 999 * 9)));

  // The cuts at 2.5 and 7.5 sequences round to 2 and 8.
  sources = {.paths = {write_pair("ties", {5, 5, 5, 0, 0, 0, 0, 0, 5, 0})}, .split = "1,2,1"};
  EXPECT_THAT(starts(sources, Split::validation, 0, 2), ElementsAre(10, 10));
  EXPECT_THAT(starts(sources, Split::test, 0, 2), ElementsAre(15, 15));
  sources.split = "98,2";
  EXPECT_EQ(open_dataset(sources, kSampling, Split::test), nullptr);
}

TEST_F(DatasetTest, OtherFilesAreSplitOnlyIfAskedAndByTokens) {
  for (const std::string& path :
       {write("text", packed(counting(100), 1)), write_llmc("tokens", counting(100), 2)}) {
    Sources sources = {.paths = {path}};
    EXPECT_EQ(open_dataset(sources, kSampling, Split::validation), nullptr);
    sources.split = "0.87, 0.09, 0.04";
    EXPECT_THAT(starts(sources, Split::training, 0, 21),
                UnorderedElementsAreArray(every_fourth(21)));
    EXPECT_THAT(starts(sources, Split::validation, 0, 2), testing::UnorderedElementsAre(87, 91));
    EXPECT_EQ(open_dataset(sources, kSampling, Split::test), nullptr);
  }
}

TEST_F(DatasetTest, MockDataHasThreeDifferentSplits) {
  std::set<Numbers> windows;
  for (const Split split : {Split::training, Split::validation, Split::test}) {
    windows.insert(window_of(*open_dataset({.mock = true}, kSampling, split), 0, 4));
  }
  EXPECT_EQ(windows.size(), 3);
  EXPECT_EQ(open_dataset({.mock = true, .split = "98,2,0"}, kSampling, Split::test), nullptr);
}

TEST_F(DatasetTest, ABlendFollowsItsWeightsWithWholeEpochsOfEachPart) {
  const std::string a = write_pair("a", {41});
  const std::string b = write_pair("b", {20, 9}, 1000);
  Numbers expected;
  for (const Numbers& epoch : {every_fourth(10), every_fourth(7, 1000), every_fourth(7, 1000)}) {
    expected.insert(expected.end(), epoch.begin(), epoch.end());
  }
  // Ten samples in 24 are the first part's.
  const Sources sources = {.paths = {"5", a, "0", "absent", "7", b}, .split = "1"};
  for (const std::int64_t first : Numbers{0, 24, 1'000'000'008}) {
    EXPECT_THAT(starts(sources, Split::training, first, 24), UnorderedElementsAreArray(expected));
  }
  expected.resize(17);
  EXPECT_THAT(starts({.paths = {a, b}, .split = "1"}, Split::training, 17, 17),
              UnorderedElementsAreArray(expected));
}

TEST_F(DatasetTest, APartWithTooLittleForEvaluationIsLeftOutOfIt) {
  const Sources sources = {.paths = {write_pair("a", {9, 2}), write_pair("b", {9, 5}, 1000)},
                           .split = "1,1"};
  EXPECT_THAT(starts(sources, Split::validation, 0, 3), ElementsAre(1009, 1009, 1009));
}

TEST_F(DatasetTest, IdentityIsByContentWeightsAndSplit) {
  const std::string a = write_pair("a", Numbers(100, 5));
  const std::string b = write_pair("b", Numbers(100, 5), 1);
  const std::string copy = write_pair("copy", Numbers(100, 5));
  for (const std::string& same : {copy, a + ".bin", a + ".idx"}) {
    EXPECT_EQ(identity({.paths = {same}}), identity({.paths = {"2", a}, .split = "969,30,1"}));
  }
  EXPECT_EQ(identity({.paths = {"30", a, "70", b}}), identity({.paths = {".3", copy, "0.7", b}}));
  EXPECT_EQ(identity({.paths = {"30", a, "70", b}}), identity({.paths = {"3 " + a + " 7 " + b}}));
  const std::vector<Sources> different = {{.paths = {a}},
                                          {.paths = {b}},
                                          {.paths = {write_pair("other", Numbers(250, 2))}},
                                          {.paths = {a}, .split = "9,1"},
                                          {.paths = {a, b}},
                                          {.paths = {b, a}},
                                          {.paths = {a, b}, .split = "9,1"},
                                          {.paths = {"1", a, "2", b}},
                                          {.paths = {"2", a, "1", b}}};
  std::set<std::string> identities;
  for (const Sources& sources : different) {
    EXPECT_TRUE(identities.insert(identity(sources)).second) << identity(sources);
  }
}

TEST_F(DatasetTest, ResolveMakesPathsAbsolute) {
  const std::string a = std::filesystem::relative(write_pair("a", {9}));
  Sources sources = {.paths = {"1 " + a + " 2.5 " + a}, .vocab_file = "vocab.json"};
  resolve(sources, kSampling);
  const std::string absolute = std::filesystem::absolute(a);
  EXPECT_THAT(sources.paths, ElementsAre("1", absolute, "2.5", absolute));
  EXPECT_EQ(sources.vocab_file, std::filesystem::absolute("vocab.json"));
  EXPECT_EQ(describe(sources), "a blend of 2 data sets");
  EXPECT_EQ(describe({.paths = {absolute}}), "a");
}

TEST_F(DatasetTest, RefusesBadFlagsAndFilesByCause) {
  ASSERT_EQ(mkfifo((folder + "pipe").c_str(), 0600), 0);
  const std::string a = write_pair("a_text_document", {9, 9});
  const std::string text = write("text", "abcde");
  const std::vector<std::pair<Sources, std::string>> cases = {
      {{}, "--data-path FILE or --mock-data"},
      {{.paths = {a}, .mock = true}, "exclude each other"},
      {{.paths = {folder + "absent"}}, "No such file"},
      {{.paths = {folder + "a"}}, "did you mean " + a},
      {{.paths = {folder}}, "is a folder"},
      {{.paths = {folder + "pipe"}}, "not a regular file"},
      {{.paths = {write("empty", "")}}, "is empty"},
      {{.paths = {a, write("short", "abcd")}}, "short is too short: it has 4 bytes"},
      {{.paths = {text}, .split = "1,1"}, "its training split has 2 bytes"},
      {{.paths = {text}, .vocab_file = "vocab.json"}, "backstay data prepare --input " + text},
      {{.paths = {text}, .tokenizer_model = "model"}, "backstay data prepare"},
      {{.paths = {"1", a, a}}, "pairs of a weight and a prefix"},
      {{.paths = {a, "1"}}, "pairs of a weight and a prefix"},
      {{.paths = {"-1", a, "2", a}}, "negative weight -1"},
      {{.paths = {"0", a}}, "add up to 0"},
      {{.paths = {a}, .split = "0,1"}, "nothing for training"},
      {{.paths = {a}, .split = "9,-1"}, "is no split"},
      {{.paths = {a}, .split = "1,1,1,1"}, "is no split"},
      {{.mock = true, .split = "most"}, "is no split"},
      {{.paths = {text}}, "accepted"}};
  for (const auto& [sources, cause] : cases) {
    EXPECT_THAT(refusal(sources), HasSubstr(cause));
  }
  EXPECT_THAT(refusal({.paths = {text}}, {2, 100}), HasSubstr("byte 100 at offset 3"));
}

TEST_F(DatasetTest, TheVocabularyIsTheTokenizers) {
  const std::string vocab = write("vocab.json", "\xef\xbb\xbf{\"a\": 0,\r\n\"b\": 6}");
  const std::string model = write("model", "\n\3\n\1a\n\3\n\1b");
  EXPECT_EQ(vocabulary_of({}), 0);
  EXPECT_EQ(vocabulary_of({.tokenizer_type = "NullTokenizer"}), 0);
  EXPECT_EQ(vocabulary_of({.vocab_file = vocab}), 7);
  EXPECT_EQ(vocabulary_of({.tokenizer_model = model}), 2);
  const std::vector<std::pair<Sources, std::string>> cases = {
      {{.tokenizer_type = "GPT2BPETokenizer"}, "needs --vocab-file"},
      {{.tokenizer_type = "Llama2Tokenizer"}, "needs --tokenizer-model"},
      {{.tokenizer_type = "BertWordPieceCase"}, "BertWordPieceCase is not supported"},
      {{.vocab_file = vocab, .tokenizer_model = model}, "two tokenizers"},
      {{.vocab_file = model}, "is not JSON"},
      {{.vocab_file = write("other.json", R"({"a": -1})")}, "'a' has no id"},
      {{.tokenizer_model = vocab}, "is not a SentencePiece model"}};
  for (const auto& each : cases) {
    EXPECT_THAT(refusal_of([&] { vocabulary_of(each.first); }), HasSubstr(each.second));
  }
}

}  // namespace
}  // namespace backstay::data
