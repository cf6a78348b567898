#include "ckpt/transfer.h"

#include <gmock/gmock.h>

#include <atomic>
#include <csignal>
#include <future>

#include "base/error.h"
#include "ckpt/load.h"
#include "ckpt/piece_file.h"
#include "tests/ckpt/fixtures.h"

namespace backstay::ckpt {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr CheckpointId kId = id_of(1, 5);
constexpr std::int64_t kChunks = 5000;

class TransferTest : public testing::Test {
 protected:
  TransferTest() { std::signal(SIGPIPE, SIG_IGN); }

  Candidate remote(const Secret& secret, PieceRequest request) {
    return {Tier::replica,
            [&, request] { return open_remote_piece(server_.endpoint(), {secret}, request, {}); }};
  }

  Secret secret_{Secret::generate()};
  ScratchStore disk_;
  std::unique_ptr<SlotSet> original_ = make_slots(kChunks, kId);
  std::unique_ptr<SlotSet> loaded_ = make_slots(kChunks, std::nullopt);
  std::atomic<int> requests_ = 0;
  PieceServer server_{"127.0.0.1", secret_, [this](const PieceRequest& request) {
                        ++requests_;
                        return request.on_disk ? open_piece(disk_, request.checkpoint, request.rank)
                                               : original_->open(request.checkpoint);
                      }};
};

TEST_F(TransferTest, TakesFromAPeersDiskWhatItsMemoryHasDamaged) {
  write_piece(disk_, *original_->open(kId), Compression::none, {});
  std::byte& victim = original_->slot(0)->state()[7 * kBlockBytes];
  victim ^= std::byte{1};
  const LoadResult result = load_piece(
      *loaded_, kId, {remote(secret_, {kId, Rank(0)}), remote(secret_, {kId, Rank(0), true})}, {});
  victim ^= std::byte{1};

  EXPECT_THAT(result.problems, ElementsAre(HasSubstr("chunk 7 fails")));
  EXPECT_TRUE(same_piece(*loaded_, *original_, kId));
}

TEST_F(TransferTest, SplitsALargePieceOverStreamsAndStillFindsEachBadChunk) {
  constexpr std::size_t kLarge = 100 * kMiB / kBlockBytes + 1;
  original_ = make_slots(kLarge, kId);
  loaded_ = make_slots(kLarge, std::nullopt);
  const Chunks damaged{0, kLarge / 2, kLarge - 1};
  for (const std::size_t chunk : damaged) {
    original_->slot(0)->state()[chunk * kBlockBytes] ^= std::byte{1};
  }
  const auto piece = open_remote_piece(server_.endpoint(), {secret_, 8}, {kId, Rank(0)}, {});

  EXPECT_EQ(piece->read(0, loaded_->slot(0)->state(), {}), damaged);
  EXPECT_TRUE(std::ranges::equal(loaded_->slot(0)->state(), original_->slot(0)->state()));
  EXPECT_EQ(requests_, 3);
}

TEST_F(TransferTest, AStopEndsATransferThatItsThrottleHoldsBack) {
  Throttle one_byte_a_second(1);
  const std::stop_source stop;
  const auto piece = open_remote_piece(server_.endpoint(), {secret_, 1, &one_byte_a_second},
                                       {kId, Rank(0)}, stop.get_token());
  auto transfer = std::async([&] { piece->read(0, loaded_->slot(0)->state(), stop.get_token()); });

  EXPECT_EQ(transfer.wait_for(Seconds(0.1)), std::future_status::timeout);
  stop.request_stop();
  EXPECT_THROW(transfer.get(), Error);
}

TEST_F(TransferTest, PassesOnWhyAPieceIsMissing) {
  EXPECT_THAT(load_piece(*loaded_, kId, {remote(secret_, {kId, Rank(0), true})}, {}).problems,
              ElementsAre(HasSubstr("No such file")));
}

TEST_F(TransferTest, GivesStrangersNothingAndStillServesTheJob) {
  const Secret other(Secret::generate());
  EXPECT_THAT(load_piece(*loaded_, kId, {remote(other, {kId, Rank(0)})}, {}).problems,
              ElementsAre(HasSubstr("secret")));
  const Fd idle = connect_to(server_.endpoint(), Seconds(10));
  write_all(connect_to(server_.endpoint(), Seconds(10)), bytes_of("GET / HTTP/1.1\r\n\r\n"), "it");

  EXPECT_TRUE(load_piece(*loaded_, kId, {remote(secret_, {kId, Rank(0)})}, {}).whole);
  EXPECT_EQ(requests_, 1);
}

}  // namespace
}  // namespace backstay::ckpt
