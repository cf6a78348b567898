// The CPU's urgent streams. A receive from a rank that hasn't sent yet holds one up.

#include <gtest/gtest.h>

#include <future>

#include "kernels/cpu/device.h"

namespace backstay::kernels {
namespace {

// Both ranks of a group.
struct Pair {
  explicit Pair(Device& device)
      : near(device.create_communicator({Rank(0), 2, "127.0.0.1"})),
        far(device.create_communicator({Rank(1), 2, "127.0.0.1"})) {
    // Rank 0 needs no card but its own.
    std::promise<std::string> card;
    auto answering = std::async(std::launch::async, [&] {
      near->connect([&](const std::string& own) {
        card.set_value(own);
        return std::vector{own, std::string()};
      });
    });
    far->connect([&](const std::string& own) { return std::vector{card.get_future().get(), own}; });
    answering.get();
  }

  void receive(Stream& stream, int& value) const {
    near->transfer(stream, {}, {{{1, &value, sizeof value}}});
  }
  void send(Stream& stream, int value) const {
    far->transfer(stream, {{{0, &value, sizeof value}}}, {});
  }

  std::unique_ptr<Communicator> near;
  std::unique_ptr<Communicator> far;
};

void copy(Stream& stream, const int& from, int& to) {
  stream.upload(std::as_bytes(std::span(&from, 1)), &to);
}

class QueueTest : public testing::Test {
 protected:
  int received = 0;
  int later = 0;
  int copied = -1;
  const std::unique_ptr<Device> device = cpu::create_device();
  const std::unique_ptr<Stream> compute = device->create_stream(Urgency::normal);
  const std::unique_ptr<Stream> queue = device->create_stream(Urgency::high);
  const std::unique_ptr<Stream> other_queue = device->create_stream(Urgency::high);
  const std::unique_ptr<Event> event = device->create_event();
  Pair pair{*device};
};

TEST_F(QueueTest, WorkRunsBesideTheCallerUntilItsEventIsAwaited) {
  pair.receive(*queue, received);
  queue->record(*event);
  pair.receive(*queue, later);
  EXPECT_FALSE(event->reached());
  pair.send(*compute, 5);
  compute->wait(*event);
  EXPECT_TRUE(event->reached());
  EXPECT_EQ(received, 5);
}

TEST_F(QueueTest, AWaitIsForWhatItsEventMarkedAtTheTime) {
  pair.receive(*queue, received);
  queue->record(*event);
  other_queue->wait(*event);
  copy(*other_queue, received, copied);
  compute->record(*event);
  EXPECT_TRUE(event->reached());
  pair.receive(*queue, later);
  queue->record(*event);
  pair.send(*compute, 5);
  other_queue->synchronize();
  EXPECT_EQ(copied, 5);
}

TEST_F(QueueTest, ACommunicatorsWorkKeepsItsOrderAcrossStreams) {
  const Pair gate(*device);
  gate.receive(*queue, copied);
  pair.receive(*queue, received);
  pair.receive(*other_queue, later);
  gate.send(*compute, 0);
  pair.send(*compute, 1);
  pair.send(*compute, 2);
  other_queue->synchronize();
  EXPECT_EQ(received, 1);
  EXPECT_EQ(later, 2);
}

TEST_F(QueueTest, AFailureReachesAllThatWaitAndEndsWithItsCommunicator) {
  const Pair bystander(*device);
  pair.receive(*queue, received);
  bystander.receive(*queue, later);
  queue->record(*event);
  other_queue->wait(*event);
  copy(*other_queue, received, copied);
  pair.far.reset();
  EXPECT_THROW(compute->wait(*event), Disconnected);
  EXPECT_THROW(queue->synchronize(), Disconnected);
  EXPECT_THROW(other_queue->synchronize(), Disconnected);
  EXPECT_EQ(copied, -1);
  EXPECT_THROW(bystander.send(*compute, 1), Disconnected);

  pair = Pair(*device);
  compute->wait(*event);
  other_queue->synchronize();
  pair.receive(*queue, received);
  pair.send(*compute, 9);
  queue->synchronize();
  EXPECT_EQ(received, 9);
}

TEST_F(QueueTest, DestroyingACommunicatorEndsItsWorkThoughAnotherHoldsTheQueue) {
  const Pair gate(*device);
  gate.receive(*queue, later);
  pair.receive(*other_queue, received);
  pair.receive(*queue, received);
  copy(*queue, received, copied);
  pair.near.reset();
  other_queue->synchronize();
  gate.send(*compute, 3);
  queue->synchronize();
  EXPECT_EQ(later, 3);
  EXPECT_EQ(copied, -1);
}

}  // namespace
}  // namespace backstay::kernels
