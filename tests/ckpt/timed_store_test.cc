#include "ckpt/timed_store.h"

#include <gmock/gmock.h>

#include <future>
#include <thread>

#include "base/error.h"
#include "tests/ckpt/fixtures.h"

namespace backstay::ckpt {
namespace {

struct SilentStore : ScratchStore {
  explicit SilentStore(std::shared_future<void> answer) : answer_(std::move(answer)) {}

  void remove(const std::string& key) override {
    if (key == "stuck") {
      answer_.wait();
    }
    ScratchStore::remove(key);
  }

 private:
  std::shared_future<void> answer_;
};

TEST(TimedStore, ASilentCallFailsAndCannotUndoALaterOne) {
  std::promise<void> answer;
  const auto store = with_timeout(std::make_unique<SilentStore>(answer.get_future()), Seconds(1));
  const auto silent = testing::ThrowsMessage<Error>(testing::HasSubstr("stuck has not answered"));
  const auto create = [&] { return store->create_exclusively("stuck", bytes_of("later")); };
  EXPECT_THAT([&] { store->remove("stuck"); }, silent);
  EXPECT_THAT(create, silent);
  EXPECT_THAT(store->list(""), testing::IsEmpty());

  answer.set_value();
  while (testing::Matches(silent)(create)) {
    std::this_thread::yield();
  }
  EXPECT_EQ(store->get("stuck", 5), "later");
}

}  // namespace
}  // namespace backstay::ckpt
