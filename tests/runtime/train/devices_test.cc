#include <gmock/gmock.h>

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <thread>

#include "base/mapping.h"
#include "kernels/self_check.h"
#include "runtime/train/gpu_presence.h"
#include "runtime/train/trainer.h"
#include "tests/kernels/lagging_device.h"
#include "tests/kernels/test_devices.h"
#include "tests/kernels/thread_ranks.h"
#include "tests/runtime/train/expect_records.h"
#include "tests/runtime/train/text_fixture.h"

namespace backstay::train {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TrainOptions options_with(const std::string& flags, int ranks) {
  return parse_flags(
      "--mock-data --num-layers 2 --hidden-size 64 --num-attention-heads 2 --num-query-groups 1 "
      "--ffn-hidden-size 88 --vocab-size 200 --seq-length 64 --micro-batch-size 1 --max-steps 4 " +
          flags,
      ranks);
}

// The seed is in the test's name.
class OrderingTest : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Seeds, OrderingTest, testing::Range(0, 8));

TEST_P(OrderingTest, StreamsThatLagChangeNoBitOfAnySnapshot) {
  const TrainOptions options =
      GetParam() % 4 == 3
          ? options_with("--global-batch-size 4 --seq-length 8 --num-optimizer-replicas 2", 4)
          : options_with("--global-batch-size 6 --seq-length 8", 3);
  const auto wanted = run_local_job(options);
  const auto found = run_local_job(
      options, {.replace_after = 2, .device = "lagging" + std::to_string(GetParam())});
  for (std::size_t step = 0; step < wanted.size(); ++step) {
    EXPECT_EQ(found[step].loss, wanted[step].loss) << "at step " << step + 1;
    EXPECT_TRUE(found[step].state == wanted[step].state) << "at step " << step + 1;
  }
}

TEST(AbortTest, WhatAnAbortedStepLeftBehindChangesNoLaterGradient) {
  const TrainOptions options = options_with("--hidden-size 20 --ffn-hidden-size 7", 1);
  const auto device = kernels::create_lagging_device(1);
  Trainer trainer(options, *device);
  trainer.place(Rank(0), nullptr);
  const auto gradients_with = [&](Peers& peers) {
    trainer.resume({}, {});
    trainer.compute(Step(1), peers, [](rank::Activity) {});
    return trainer.gradient_shard();
  };
  Peers alone(options.layout, *device, {});
  const std::vector<float> wanted = gradients_with(alone);
  Peers aborted(options.layout, *device, {});
  aborted.abort();
  EXPECT_THROW(gradients_with(aborted), kernels::Disconnected);
  EXPECT_TRUE(gradients_with(alone) == wanted);
}

TEST(AbortTest, ABrokenLinkInOneReplicaEndsTheStepInTheOtherToo) {
  const TrainOptions options = options_with("--seq-length 8 --num-optimizer-replicas 2", 4);
  const auto create = [&](kernels::Device& device, const kernels::Membership& everyone) {
    return std::make_unique<Peers>(options.layout, device, everyone);
  };
  const auto train = [&](Rank rank, kernels::Device& device, Peers& peers) {
    Trainer trainer(options, device);
    trainer.place(rank, nullptr);
    trainer.resume({}, {});
    if (rank < Rank(2)) {
      peers.of(Circle::sliced)->abort();
    }
    EXPECT_THROW(trainer.compute(Step(1), peers, [](rank::Activity) {}), kernels::Disconnected);
    peers.abort();
  };
  kernels::run_thread_ranks("lagging1", 4, create, train);
}

TEST(BadNumbersTest, AStateThatIsNotFiniteIsNeverPublished) {
  const TrainOptions options = options_with("--hidden-size 20 --ffn-hidden-size 7", 1);
  for (const char* name : {"cpu", "lagging1"}) {
    const auto device = kernels::open_test_device(name);
    const ckpt::Layout layout = layout_of(options, Rank(0));
    const Mapping slot = Mapping::anonymous(layout.bytes);
    std::vector<std::uint32_t> checksums(layout.chunks());
    int published = 0;
    Trainer trainer(options, *device);
    trainer.place(Rank(0), [&](const rank::Draft&, Seconds) { ++published; });
    Peers alone(options.layout, *device, {});
    const auto train = [&](Step step) {
      trainer.compute(step, alone, [](rank::Activity) {});
      trainer.update({step, slot.bytes(), checksums});
      trainer.flush();
    };
    trainer.resume({}, {slot.bytes()});
    train(Step(1));
    // A second moment, which no loss or gradient shows.
    reinterpret_cast<float*>(&slot.bytes()[layout.slices.back().offset])[0] = HUGE_VALF;
    trainer.resume(slot.bytes(), {slot.bytes()});
    EXPECT_THROW(train(Step(2)), BadNumbers) << name;
    EXPECT_EQ(published, 1) << name;
  }
}

class DeviceTest : public testing::TestWithParam<std::tuple<std::string, std::string>> {};
INSTANTIATE_TEST_SUITE_P(Devices, DeviceTest,
                         testing::Combine(testing::Values("cuda", "emulated"),
                                          testing::Values("fp32", "bf16")),
                         [](const auto& info) {
                           return std::get<0>(info.param) + "_" + std::get<1>(info.param);
                         });

TEST_P(DeviceTest, TrainsAsTheCpuDoesAndResumesExactly) {
  const auto [device, precision] = GetParam();
  if (const std::string why = kernels::why_absent(device); !why.empty()) {
    GTEST_SKIP() << why;
  }
  const TrainOptions options =
      options_with("--global-batch-size 2 --max-steps 2 --" + precision, 1);
  const auto found = run_local_job(options, {.in_place = true, .device = device});
  const auto wanted = run_local_job(options);
  const double error = precision == "fp32" ? 1e-3 : 5e-2;
  EXPECT_NEAR(found.back().loss, wanted.back().loss, error / 10);
  expect_near(found.back().gradients, wanted.back().gradients, error);
  expect_identical(run_local_job(options, {.replace_after = 1, .device = device}), found);
}

// A keeper on a lagging device, with more segments than verifiers.
struct Keeping {
  explicit Keeping(kernels::Quirks quirks)
      : device(kernels::create_lagging_device(1, std::move(quirks))) {
    keeper->prepare({slot.bytes()});
  }

  void snapshot() {
    const rank::Draft draft = {Step(1), slot.bytes(), checksums};
    stream->run(kernels::FillNormal{{keeper->target(draft).state},
                                    static_cast<std::int64_t>(layout.bytes / sizeof(float))});
    keeper->save(draft);
  }

  const ckpt::Layout layout = {.bytes = 300 * kBlockBytes, .chunk_bytes = kBlockBytes};
  const Mapping slot = Mapping::anonymous(layout.bytes);
  std::vector<std::uint32_t> checksums = std::vector<std::uint32_t>(layout.chunks());
  int published = 0;
  Seconds cost{};
  const std::unique_ptr<kernels::Device> device;
  const std::unique_ptr<kernels::Stream> stream = device->create_stream(kernels::Urgency::normal);
  const std::unique_ptr<StateKeeper> keeper =
      create_state_keeper(*device, *stream, layout, [this](const rank::Draft&, Seconds idle) {
        ++published;
        cost = idle;
      });
};

TEST(StateKeeperTest, SavingDoesNotWaitForTheCopyToAPinnedSlot) {
  std::atomic<bool> released = false;
  std::atomic<std::size_t> pinned_bytes = 0;
  Keeping keeping({.after_download = [&](MutableBytes copied, bool pinned) {
    released.wait(false);
    pinned_bytes += pinned ? copied.size() : 0;
  }});
  keeping.snapshot();
  keeping.keeper->poll();
  EXPECT_EQ(keeping.published, 0);
  released = true;
  released.notify_all();
  keeping.keeper->flush();
  keeping.keeper->flush();
  EXPECT_EQ(keeping.published, 1);
  EXPECT_EQ(pinned_bytes, keeping.layout.bytes);
}

TEST(StateKeeperTest, OnlyAWaitThatLeavesTheDeviceIdleIsACost) {
  std::atomic<bool> released = false;
  const auto hold_up_sums = [&](kernels::Operator& op) {
    if (std::holds_alternative<kernels::Sum>(op)) {
      released.wait(false);
      op = kernels::Zero{};
    }
  };
  const auto slow_link = [](MutableBytes, bool) { std::this_thread::sleep_for(Seconds(0.02)); };
  Keeping keeping({hold_up_sums, slow_link});
  keeping.snapshot();
  keeping.keeper->flush();
  EXPECT_GT(keeping.cost, Seconds());

  keeping.snapshot();
  keeping.stream->run(kernels::Sum{});
  keeping.keeper->flush();
  EXPECT_EQ(keeping.cost, Seconds());
  released = true;
  released.notify_all();
}

TEST(StateKeeperTest, ACopyThatIsWrongInItsLastBitIsNotPublished) {
  const std::byte* end = nullptr;
  Keeping keeping({.after_download = [&](MutableBytes copied, bool /*pinned*/) {
    copied.back() ^= std::byte(&copied.back() + 1 == end ? 0x80 : 0);
  }});
  end = &keeping.slot.bytes().back() + 1;
  keeping.snapshot();
  EXPECT_THAT([&] { keeping.keeper->flush(); }, ThrowsMessage<Error>(HasSubstr("chunk 299")));
  EXPECT_EQ(keeping.published, 0);
}

TEST(SelfCheckTest, RefusesADeviceThatSkipsAnyOneOperator) {
  for (std::size_t kind = 0; kind < std::variant_size_v<kernels::Operator>; ++kind) {
    const auto skip = [&](kernels::Operator& op) {
      if (op.index() == kind) {
        op = kernels::Zero{};
      }
    };
    const auto device = kernels::create_lagging_device(1, {skip});
    EXPECT_THAT([&] { kernels::self_check(*device, DType::bf16); },
                ThrowsMessage<InputError>(HasSubstr("failed its self-check")))
        << "operator " << kind;
  }
}

using GpuPresenceTest = TextFixture;

TEST_F(GpuPresenceTest, AGpuIsANumberedDeviceFileThatIsNotHidden) {
  unsetenv("CUDA_VISIBLE_DEVICES");
  text_flag("nvidiactl", "");
  text_flag("nvidia-nvswitch0", "");
  EXPECT_EQ(count_gpus(folder), 0);
  EXPECT_EQ(count_gpus(folder + "/missing"), 0);
  text_flag("nvidia3", "");
  EXPECT_EQ(count_gpus(folder), 1);
  for (const char* hiding : {"", "-1"}) {
    setenv("CUDA_VISIBLE_DEVICES", hiding, 1);
    EXPECT_EQ(count_gpus(folder), 0);
  }
  unsetenv("CUDA_VISIBLE_DEVICES");
}

}  // namespace
}  // namespace backstay::train
