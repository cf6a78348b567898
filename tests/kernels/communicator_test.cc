#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <latch>

#include "base/fd.h"
#include "tests/kernels/thread_ranks.h"

namespace backstay::kernels {
namespace {

using namespace std::chrono_literals;

struct Sizes {
  int ranks;
  std::int64_t shard;
};

class CollectiveTest : public testing::TestWithParam<std::tuple<std::string, Sizes>> {};
INSTANTIATE_TEST_SUITE_P(Devices, CollectiveTest,
                         testing::Combine(testing::Values("cpu", "cuda", "lagging"),
                                          testing::Values(Sizes{1, 5}, Sizes{2, 1},
                                                          Sizes{2, 1'400'003}, Sizes{5, 300'001})),
                         [](const auto& info) {
                           const Sizes sizes = std::get<1>(info.param);
                           return fmt::format("{}_{}_by_{}", std::get<0>(info.param), sizes.ranks,
                                              sizes.shard);
                         });

TEST_P(CollectiveTest, EveryRankEndsWithTheSumOfAllInTheWindowAlone) {
  const int ranks = std::get<1>(GetParam()).ranks;
  const std::int64_t shard = std::get<1>(GetParam()).shard;
  if (const std::string why = why_absent(std::get<0>(GetParam()), ranks); !why.empty()) {
    GTEST_SKIP() << why;
  }
  const std::int64_t count = ranks * shard;
  run_thread_ranks(
      std::get<0>(GetParam()), ranks, [&](Rank rank, Device& device, Communicator& peers) {
        const auto buffer = device.allocate(count * sizeof(float));
        const auto stream =
            device.create_stream(rank.value % 2 == 0 ? Urgency::normal : Urgency::high);
        for (const Window window :
             {Window{0, count}, Window{count / 3, count - count / 4}, Window{0, 1}}) {
          std::vector<float> values(count);
          for (std::int64_t i = 0; i < count; ++i) {
            values[i] = i % 1009 << rank.value;
          }
          stream->upload(std::as_bytes(std::span(values)), buffer->data());
          peers.reduce_scatter(*stream, {buffer->data()}, shard, window);
          peers.all_gather(
              *stream, buffer->data(), shard * sizeof(float),
              window.size() == count ? Window() : Window{4 * window.begin, 4 * window.end});
          stream->download(buffer->data(), std::as_writable_bytes(std::span(values)));
          peers.synchronize(*stream);
          for (std::int64_t i = 0; i < count; ++i) {
            const bool summed = i >= window.begin && i < window.end;
            ASSERT_EQ(values[i], i % 1009 * (summed ? (1 << ranks) - 1 : 1 << rank.value))
                << "at " << i;
          }
        }
      });
}

TEST_P(CollectiveTest, AllToAllDeliversUnevenMessagesInOrder) {
  const int ranks = std::get<1>(GetParam()).ranks;
  const std::int64_t shard = std::get<1>(GetParam()).shard;
  if (const std::string why = why_absent(std::get<0>(GetParam()), ranks); !why.empty()) {
    GTEST_SKIP() << why;
  }
  // Each pair's bytes go in two messages, of which some are empty.
  const auto cut = [&](int from, int to) -> std::size_t { return (from + 2 * to) % 3 * shard / 2; };
  const auto value = [](int from, int to, std::int64_t i) -> char {
    return from * 16 + to + i % 37;
  };
  run_thread_ranks(
      std::get<0>(GetParam()), ranks, [&](Rank rank, Device& device, Communicator& peers) {
        const int self = rank.value;
        const auto out = device.allocate(ranks * shard);
        const auto in = device.allocate(ranks * shard);
        const auto stream = device.create_stream(Urgency::high);
        std::vector<char> bytes(ranks * shard);
        for (std::int64_t i = 0; i < ranks * shard; ++i) {
          bytes[i] = value(self, i / shard, i % shard);
        }
        stream->upload(std::as_bytes(std::span(bytes)), out->data());
        std::vector<Message> sends;
        std::vector<Message> receives;
        const auto list = [&](std::vector<Message>& messages, Buffer& buffer, int peer,
                              std::size_t at) {
          char* const first = static_cast<char*>(buffer.data()) + peer * shard;
          messages.insert(messages.end(), {{peer, first, at}, {peer, first + at, shard - at}});
        };
        for (int peer = 0; peer < ranks; ++peer) {
          list(sends, *out, peer, cut(self, peer));
          list(receives, *in, peer, cut(peer, self));
        }
        peers.transfer(*stream, std::exchange(sends, {}), std::exchange(receives, {}));
        stream->download(in->data(), std::as_writable_bytes(std::span(bytes)));
        peers.synchronize(*stream);
        for (std::int64_t i = 0; i < ranks * shard; ++i) {
          ASSERT_EQ(bytes[i], value(i / shard, self, i % shard)) << "at " << i;
        }
      });
}

TEST(GlooTest, OnlyTheRanksNamedTakePartInATransfer) {
  run_thread_ranks("cpu", 3, [&](Rank rank, Device& device, Communicator& peers) {
    const auto stream = device.create_stream(Urgency::normal);
    std::vector<int> values(3);
    int& own = values[rank.value];
    if (rank == Rank(0)) {
      own = 7;
      peers.transfer(*stream, {{{2, &own, sizeof own}}}, {});
    } else if (rank == Rank(2)) {
      peers.transfer(*stream, {}, {{{0, &own, sizeof own}}});
    }
    peers.all_gather(*stream, values.data(), sizeof own, {});
    EXPECT_EQ(values, (std::vector{7, 0, 7}));
    EXPECT_THROW(peers.transfer(*stream, {{{3, &own, 1}}}, {}), Error);
    EXPECT_THROW(peers.transfer(*stream, {{{static_cast<int>(rank.value), &own, 1}}}, {}), Error);
  });
}

// Reduces one element for each rank, to which rank r adds addends[r].
template <class Element>
void expect_sum(DType type, std::vector<Element> addends, Element sum) {
  run_thread_ranks("cpu", addends.size(), [&](Rank rank, Device& device, Communicator& peers) {
    std::vector<Element> shards(addends.size(), addends[rank.value]);
    peers.reduce_scatter(*device.create_stream(Urgency::normal), {shards.data(), type}, 1, {});
    EXPECT_EQ(shards[rank.value], sum) << "on rank " << rank.value;
  });
}

TEST(GlooTest, SumsAreTakenInRankOrderAndRoundedOnce) {
  expect_sum<float>(DType::f32, {1e8, 1, -1e8, 2}, 2);
  // 256 + 1 + 1 is 258, though bf16 has no 257.
  expect_sum<std::uint16_t>(DType::bf16, {0x4380, 0x3f80, 0x3f80}, 0x4381);
  expect_sum<std::uint16_t>(DType::bf16, {0x4380, 0x4040}, 0x4382);
  // Likewise 2048 + 1 + 1 in f16.
  expect_sum<std::uint16_t>(DType::f16, {0x6800, 0x3c00, 0x3c00}, 0x6801);
}

// One rank on the CPU, running collectives until they fail.
struct Member {
  static constexpr std::int64_t kShard = 600'000;

  Member(Device& device, int rank, int ranks)
      : stream(device.create_stream(Urgency::normal)),
        buffer(device.allocate(ranks * kShard * sizeof(float))),
        peers(device.create_communicator({Rank(rank), ranks, "127.0.0.1"})) {}

  void step() const {
    peers->reduce_scatter(*stream, {buffer->data()}, kShard, {});
    peers->all_gather(*stream, buffer->data(), kShard * sizeof(float), {});
  }

  void step_until_disconnected() const {
    try {
      for (;;) {
        step();
      }
    } catch (const Disconnected&) {
    }
  }

  std::unique_ptr<Stream> stream;
  std::unique_ptr<Buffer> buffer;
  std::unique_ptr<Communicator> peers;
};

// Ranks 1 and up as child processes, each of which exits with 0 once it is disconnected.
class Children {
 public:
  explicit Children(int ranks) : ranks_(ranks) {
    for (int rank = 1; rank < ranks; ++rank) {
      int ends[2];
      checked(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), "open", "a socket pair");
      lines_.emplace_back(ends[0]);
      const Fd theirs(ends[1]);
      pids_.push_back(checked(fork(), "fork", "a rank"));
      if (pids_.back() == 0) {
        live(rank, theirs);
      }
    }
  }

  ~Children() {
    for (const pid_t pid : pids_) {
      if (pid != 0) {
        kill(pid, SIGKILL);
        waitpid(pid, nullptr, 0);
      }
    }
  }

  // Rank 0's side of the exchange. The children go on only after deal().
  std::vector<std::string> collect(const std::string& card) {
    cards_ = {card};
    for (const Fd& line : lines_) {
      cards_.push_back(receive(line));
    }
    return cards_;
  }

  void deal() {
    for (const Fd& line : lines_) {
      for (const std::string& card : cards_) {
        write_all(line, bytes_of(card), "a card");
      }
    }
  }

  void connect(Communicator& peers) {
    peers.connect([&](const std::string& card) {
      collect(card);
      deal();
      return cards_;
    });
  }

  void signal(int rank, int number) { kill(pids_[rank - 1], number); }

  void stop(int rank) {
    signal(rank, SIGSTOP);
    waitpid(pids_[rank - 1], nullptr, WUNTRACED);
  }

  int wait_status(int rank) {
    int status = -1;
    waitpid(std::exchange(pids_[rank - 1], 0), &status, 0);
    return status;
  }

 private:
  static std::string receive(const Fd& line) {
    char text[256];
    return {text, static_cast<std::size_t>(
                      checked(read(line.get(), text, sizeof text), "read", "a card"))};
  }

  [[noreturn]] void live(int rank, const Fd& line) const noexcept {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    {
      const auto device = open_test_device("cpu");
      const Member member(*device, rank, ranks_);
      try {
        member.peers->connect([&](const std::string& card) {
          write_all(line, bytes_of(card), "a card");
          std::vector<std::string> cards(ranks_);
          std::ranges::generate(cards, [&] { return receive(line); });
          return cards;
        });
        member.step_until_disconnected();
      } catch (const Disconnected&) {
      }
    }
    _exit(0);
  }

  int ranks_;
  std::vector<pid_t> pids_;
  std::vector<Fd> lines_;
  std::vector<std::string> cards_;
};

TEST(GlooTest, AKilledRankDisconnectsAllOthersWhereverItWas) {
  for (int trial = 0; trial < 24; ++trial) {
    Children children(4);
    const auto device = open_test_device("cpu");
    const Member member(*device, 0, 4);
    children.connect(*member.peers);
    member.step();
    auto stepping = std::async(std::launch::async, [&] { member.step_until_disconnected(); });
    // The delay moves the kill through the collectives.
    EXPECT_EQ(stepping.wait_for(trial * 500us), std::future_status::timeout);
    children.signal(2, SIGKILL);
    stepping.get();
    EXPECT_EQ(children.wait_status(1), 0);
    EXPECT_EQ(children.wait_status(3), 0);
  }
}

TEST(GlooTest, AStoppedRankIsWaitedForUntilAbort) {
  Children children(3);
  const auto device = open_test_device("cpu");
  const Member member(*device, 0, 3);
  children.connect(*member.peers);
  member.step();
  children.stop(1);
  auto stepping = std::async(std::launch::async, [&] { member.step_until_disconnected(); });
  EXPECT_EQ(stepping.wait_for(200ms), std::future_status::timeout);
  member.peers->abort();
  stepping.get();
  EXPECT_THROW(member.step(), Disconnected);
  children.signal(1, SIGCONT);
  EXPECT_EQ(children.wait_status(1), 0);
  EXPECT_EQ(children.wait_status(2), 0);
}

TEST(GlooTest, AbortWakesAConnectThatWaitsForAStoppedRank) {
  Children children(2);
  const auto device = open_test_device("cpu");
  const Member member(*device, 0, 2);
  std::latch exchanged(1);
  auto connecting = std::async(std::launch::async, [&] {
    member.peers->connect([&](const std::string& card) {
      auto cards = children.collect(card);
      children.stop(1);
      children.deal();
      exchanged.count_down();
      return cards;
    });
  });
  exchanged.wait();
  EXPECT_EQ(connecting.wait_for(50ms), std::future_status::timeout);
  member.peers->abort();
  EXPECT_THROW(connecting.get(), Disconnected);
  // Now its listener is gone, which refuses the other rank.
  children.signal(1, SIGCONT);
  EXPECT_EQ(children.wait_status(1), 0);
}

std::ptrdiff_t count_entries(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

TEST(GlooTest, OneRankOpensNoSocketAndExchangesNothing) {
  const auto device = open_test_device("cpu");
  const Member member(*device, 0, 1);
  const auto descriptors = count_entries("/proc/self/fd");
  member.peers->connect(nullptr);
  member.step();
  EXPECT_EQ(count_entries("/proc/self/fd"), descriptors);
}

TEST(GlooTest, GenerationsLeakNothing) {
  constexpr int kRanks = 3;
  std::vector<std::string> cards(kRanks);
  std::barrier together(kRanks);
  std::vector<std::pair<std::ptrdiff_t, std::ptrdiff_t>> counts;
  run_thread_ranks("cpu", kRanks, [&](Rank rank, Device& device, Communicator& /*first*/) {
    const auto stream = device.create_stream(Urgency::normal);
    for (int generation = 0; generation < 300; ++generation) {
      auto peers = device.create_communicator({rank, kRanks, "127.0.0.1"});
      peers->connect([&](const std::string& card) {
        cards[rank.value] = card;
        together.arrive_and_wait();
        return cards;
      });
      std::vector<int> seen(kRanks);
      seen[rank.value] = generation;
      peers->all_gather(*stream, seen.data(), sizeof(int), {});
      EXPECT_EQ(seen, std::vector(kRanks, generation));
      peers.reset();
      together.arrive_and_wait();
      if (rank == Rank(0)) {
        counts.emplace_back(count_entries("/proc/self/fd"), count_entries("/proc/self/task"));
      }
      together.arrive_and_wait();
    }
  });
  EXPECT_EQ(counts.front(), counts.back());
}

}  // namespace
}  // namespace backstay::kernels
