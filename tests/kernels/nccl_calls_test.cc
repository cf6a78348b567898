// The communicator, over a mock of NCCL that enforces the rules of its non-blocking mode.

#include <gmock/gmock.h>
#include <nccl.h>

#include <atomic>
#include <future>
#include <optional>
#include <semaphore>
#include <utility>

#include "kernels/cpu/device.h"
#include "kernels/cuda/nccl_communicator.h"

struct ncclComm {
  ncclResult_t begin(const std::string& call) {
    EXPECT_EQ(polls_left, 0) << call << " came while another call was in progress";
    EXPECT_EQ(aborts, 0) << call << " came after the abort";
    calls.push_back(call);
    polls_left = polls_to_settle;
    began.release();
    return ncclInProgress;
  }

  std::int64_t polls_to_settle = 3;
  std::int64_t polls_left = 0;
  std::vector<std::string> calls;
  std::optional<std::string> group;
  std::counting_semaphore<> began{0};
  std::atomic<ncclResult_t> error = ncclSuccess;
  std::atomic<int> aborts = 0;
};

namespace {

std::optional<ncclComm> nccl;
float shards[30];

std::ptrdiff_t offset_of(const void* address) {
  return static_cast<const char*>(address) - reinterpret_cast<const char*>(shards);
}

}  // namespace

cudaError_t cudaSetDevice(int) {
  return cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t count, cudaMemcpyKind,
                            cudaStream_t) {
  nccl->calls.push_back(
      fmt::format("copy {} at byte {} to byte {}", count, offset_of(from), offset_of(to)));
  return cudaSuccess;
}
const char* ncclGetErrorString(ncclResult_t) {
  return "mock error";
}
const char* ncclGetLastError(ncclComm_t) {
  return "details";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  id->internal[NCCL_UNIQUE_ID_BYTES - 1] = -3;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  EXPECT_EQ(config->blocking, 0);
  EXPECT_EQ(id.internal[NCCL_UNIQUE_ID_BYTES - 1], static_cast<char>(-3));
  *comm = &*nccl;
  return nccl->begin(fmt::format("init {} of {}", rank, ranks));
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  EXPECT_EQ(comm->aborts, 0) << "polled after the abort";
  comm->polls_left -= comm->polls_left > 0 ? 1 : 0;
  *state = comm->polls_left > 0 ? ncclInProgress : comm->error.load();
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  ++comm->aborts;
  comm->aborts.notify_all();
  return ncclSuccess;
}

ncclResult_t ncclReduce(const void* from, void* to, std::size_t count, ncclDataType_t, ncclRedOp_t,
                        int root, ncclComm_t comm, cudaStream_t) {
  EXPECT_EQ(from, to);
  return comm->begin(fmt::format("reduce {} at byte {} to {}", count, offset_of(to), root));
}

ncclResult_t ncclReduceScatter(const void* from, void* to, std::size_t count, ncclDataType_t type,
                               ncclRedOp_t, ncclComm_t comm, cudaStream_t) {
  return comm->begin(fmt::format("scatter {} {} at byte {} to byte {}", count,
                                 type == ncclBfloat16 ? "bf16" : "other", offset_of(from),
                                 offset_of(to)));
}

ncclResult_t ncclGroupStart() {
  nccl->group = "group";
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* from, std::size_t count, ncclDataType_t, int peer,
                      ncclComm_t comm, cudaStream_t) {
  comm->group.value() += fmt::format(", {} at byte {} to {}", count, offset_of(from), peer);
  return ncclSuccess;
}

ncclResult_t ncclRecv(void* to, std::size_t count, ncclDataType_t, int peer, ncclComm_t comm,
                      cudaStream_t) {
  comm->group.value() += fmt::format(", {} at byte {} from {}", count, offset_of(to), peer);
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return nccl->begin(std::exchange(nccl->group, std::nullopt).value());
}

ncclResult_t ncclBroadcast(const void* from, void* to, std::size_t count, ncclDataType_t, int root,
                           ncclComm_t comm, cudaStream_t) {
  EXPECT_EQ(from, to);
  return comm->begin(fmt::format("broadcast {} at byte {} from {}", count, offset_of(to), root));
}

ncclResult_t ncclAllGather(const void* from, void* to, std::size_t count, ncclDataType_t,
                           ncclComm_t comm, cudaStream_t) {
  return comm->begin(
      fmt::format("gather {} at byte {} to byte {}", count, offset_of(from), offset_of(to)));
}

namespace backstay::kernels::cuda {
namespace {

class NcclCallsTest : public testing::Test {
 protected:
  void SetUp() override { nccl.emplace(); }
  void TearDown() override {
    peers.reset();
    EXPECT_EQ(nccl->aborts, 1);
  }

  void connect() const {
    peers->connect([](const std::string& card) {
      return std::vector{card, std::string(), std::string()};
    });
  }

  const std::unique_ptr<Device> device = cpu::create_device();
  const std::unique_ptr<Stream> stream = device->create_stream(Urgency::normal);
  std::unique_ptr<Communicator> peers = create_nccl_communicator(
      {Rank(0), 3, "127.0.0.1"}, 0, [](Stream&) { return cudaStream_t(); });
};

TEST_F(NcclCallsTest, AWindowIsCutWhereShardsMeet) {
  connect();
  peers->reduce_scatter(*stream, {shards}, 10, {7, 20});
  peers->all_gather(*stream, shards, 40, {44, 90});
  peers->all_gather(*stream, shards, 40, {});
  peers->synchronize(*stream);
  EXPECT_THAT(nccl->calls, testing::ElementsAre(
                               "init 0 of 3", "reduce 3 at byte 28 to 0",
                               "reduce 10 at byte 40 to 1", "broadcast 36 at byte 44 from 1",
                               "broadcast 10 at byte 80 from 2", "gather 40 at byte 0 to byte 0"));
  EXPECT_STREQ(std::getenv("NCCL_SOCKET_IFNAME"), "=lo");
}

TEST_F(NcclCallsTest, AWholeArrayIsReducedInOneCall) {
  connect();
  peers->reduce_scatter(*stream, {shards, DType::bf16}, 20, {0, 60});
  EXPECT_EQ(nccl->calls.back(), "scatter 20 bf16 at byte 0 to byte 0");
}

TEST_F(NcclCallsTest, ATransferIsOneGroupThatHasSettledWhenItReturns) {
  connect();
  const Message sends[] = {{2, shards, 4}, {0, shards + 1, 8}, {1, shards, 0}, {2, shards + 3, 1}};
  const Message receives[] = {{0, shards + 10, 8}, {1, shards + 20, 12}};
  peers->transfer(*stream, sends, receives);
  EXPECT_EQ(nccl->polls_left, 0);
  peers->transfer(*stream, {}, {});
  EXPECT_THAT(nccl->calls, testing::ElementsAre(
                               "init 0 of 3", "copy 8 at byte 4 to byte 40",
                               "group, 4 at byte 0 to 2, 1 at byte 12 to 2, 12 at byte 80 from 1"));
}

TEST_F(NcclCallsTest, AbortEndsATransferToAPeerThatNeverConnects) {
  connect();
  nccl->began.acquire();
  nccl->polls_to_settle = std::numeric_limits<std::int64_t>::max();
  const Message sends[] = {{1, shards, 4}};
  auto sending = std::async(std::launch::async, [&] { peers->transfer(*stream, sends, {}); });
  nccl->began.acquire();
  peers->abort();
  EXPECT_THROW(sending.get(), Disconnected);
}

TEST_F(NcclCallsTest, AbortEndsAConnectThatWouldNeverSettle) {
  nccl->polls_to_settle = std::numeric_limits<std::int64_t>::max();
  auto connecting = std::async(std::launch::async, [&] { connect(); });
  nccl->began.acquire();
  peers->abort();
  EXPECT_THROW(connecting.get(), Disconnected);
}

TEST_F(NcclCallsTest, APeersDeathAbortsWhileTheTrainingThreadIsElsewhere) {
  connect();
  nccl->error = ncclRemoteError;
  nccl->aborts.wait(0);
  EXPECT_THROW(peers->synchronize(*stream), Disconnected);
  EXPECT_THROW(peers->all_gather(*stream, shards, 40, {}), Disconnected);
}

TEST_F(NcclCallsTest, ACudaErrorIsNoMereDisconnection) {
  connect();
  nccl->error = ncclUnhandledCudaError;
  EXPECT_THAT([&] { peers->synchronize(*stream); },
              testing::ThrowsMessage<Error>(testing::StartsWith("NCCL failed")));
}

}  // namespace
}  // namespace backstay::kernels::cuda
