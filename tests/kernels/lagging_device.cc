#include "tests/kernels/lagging_device.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <list>
#include <mutex>
#include <set>
#include <thread>

#include "base/worker.h"
#include "kernels/cpu/device.h"
#include "kernels/random.h"
#include "kernels/routes.h"

namespace backstay::kernels {
namespace {

// Runs of memory, each listed while its handle lives. Thread-safe.
class Regions {
 public:
  std::shared_ptr<void> add(Bytes bytes) {
    const std::scoped_lock lock(mutex_);
    return {nullptr, [this, entry = list_.insert(list_.end(), bytes)](void*) {
              const std::scoped_lock lock(mutex_);
              list_.erase(entry);
            }};
  }

  bool contain(const void* address) {
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(list_, [&](Bytes bytes) {
      return address >= bytes.data() && address < bytes.data() + bytes.size();
    });
  }

 private:
  std::mutex mutex_;
  std::list<Bytes> list_;
};

// The first exception of some work, after which the rest of that work is skipped. Thread-safe.
class FirstFailure {
 public:
  void guard(const std::function<void()>& work) try {
    rethrow();
    work();
  } catch (const std::exception&) {
    const std::scoped_lock lock(mutex_);
    failure_ = std::current_exception();
  }

  void rethrow() {
    const std::scoped_lock lock(mutex_);
    if (failure_) {
      std::rethrow_exception(failure_);
    }
  }

 private:
  std::mutex mutex_;
  std::exception_ptr failure_;
};

// What a device's streams and events share.
struct Hardware {
  const Quirks quirks;
  const std::unique_ptr<Device> cpu = cpu::create_device();
  const std::unique_ptr<Stream> cpu_stream = cpu->create_stream(Urgency::normal);
  Regions memory;
  Regions pinned;
  FirstFailure failure;
};

struct LaggingBuffer final : Buffer {
  void* data() const override { return memory->data(); }

  std::unique_ptr<Buffer> memory;
  std::shared_ptr<void> listed;
};

struct LaggingPin final : Pin {
  std::shared_ptr<void> listed;
};

struct LaggingEvent final : Event {
  explicit LaggingEvent(Hardware& hardware) : hardware(hardware) {}

  bool reached() const override {
    return !mark.valid() || mark.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  void synchronize() const override {
    if (mark.valid()) {
      mark.wait();
    }
    hardware.failure.rethrow();
  }

  Hardware& hardware;
  std::shared_future<void> mark;
};

class LaggingStream final : public Stream {
 public:
  LaggingStream(Hardware& hardware, std::uint64_t seed) : hardware_(hardware), seed_(seed) {}

  void run(const Operator& op) override {
    if (const auto* adamw = std::get_if<AdamW>(&op)) {
      expect_sides(adamw->from, nullptr);
      expect_sides(adamw->to, nullptr);
    }
    if (const auto* zero = std::get_if<Zero>(&op); zero != nullptr && zero->count > 0) {
      expect_sides((zero->out + (zero->count - 1)).data, nullptr);
    }
    post([this, chosen = op]() mutable {
      hardware_.quirks.before_operator(chosen);
      hardware_.cpu_stream->run(chosen);
    });
  }
  void upload(Bytes from, void* to) override {
    expect_sides(to, from.data());
    post([=, this] { hardware_.cpu_stream->upload(from, to); });
  }
  void download(const void* from, MutableBytes to) override {
    expect_sides(from, to.data());
    post([=, this] {
      hardware_.cpu_stream->download(from, to);
      hardware_.quirks.after_download(to, hardware_.pinned.contain(to.data()));
    });
  }
  void record(Event& event) override { static_cast<LaggingEvent&>(event).mark = mark(); }
  void wait(const Event& event) override {
    if (const auto reached = static_cast<const LaggingEvent&>(event).mark; reached.valid()) {
      thread_.post([reached] { reached.wait(); });
    }
  }
  void synchronize() override {
    thread_.drain();
    hardware_.failure.rethrow();
  }

  void post(std::function<void()> work) {
    thread_.post([this, work = std::move(work), delay = next_delay()] {
      std::this_thread::sleep_for(delay);
      hardware_.failure.guard(work);
    });
  }

  std::shared_future<void> mark() {
    const auto reached = std::make_shared<std::promise<void>>();
    std::shared_future<void> future = reached->get_future();
    thread_.post([reached] { reached->set_value(); });
    return future;
  }

 private:
  void expect_sides(const void* device, const void* host) {
    if (!hardware_.memory.contain(device) || hardware_.memory.contain(host)) {
      throw Error("host memory and device memory were mixed up");
    }
  }

  // Half of all streams often stall, and the others seldom.
  std::chrono::microseconds next_delay() {
    const std::uint64_t bits = mix(seed_, posted_++);
    const bool stalls = bits % (seed_ % 2 == 0 ? 4 : 64) == 0;
    return std::chrono::microseconds(stalls ? (bits >> 8) % 2000 : 0);
  }

  Hardware& hardware_;
  const std::uint64_t seed_;
  std::uint64_t posted_ = 0;
  Worker thread_;
};

class LaggingCommunicator final : public Communicator {
 public:
  LaggingCommunicator(Hardware& hardware, const Membership& membership)
      : hardware_(hardware),
        membership_(membership),
        gloo_(hardware.cpu->create_communicator(membership)),
        handshakes_(hardware.cpu->create_communicator(membership)) {}
  ~LaggingCommunicator() override {
    gloo_->abort();
    if (last_.valid()) {
      last_.wait();
    }
  }

  // One exchange carries the cards of both, with a bar between them.
  void connect(const Exchange& exchange) override {
    gloo_->connect([&](const std::string& first) {
      std::vector<std::string> firsts;
      handshakes_->connect([&](const std::string& second) {
        std::vector<std::string> seconds;
        for (const std::string& both : exchange(fmt::format("{}|{}", first, second))) {
          firsts.push_back(both.substr(0, both.find('|')));
          seconds.push_back(both.substr(both.find('|') + 1));
        }
        return seconds;
      });
      return firsts;
    });
  }
  void reduce_scatter(Stream& stream, Array shards, std::int64_t size, Window window) override {
    post(stream, [=, this] { gloo_->reduce_scatter(*hardware_.cpu_stream, shards, size, window); });
    // As in NCCL, a reduction that was aborted leaves anything.
    if (aborted_) {
      const Window own = window.in_shard(membership_.rank.value, size);
      stream.run(FillNormal{shards + own.begin, own.size()});
    }
  }
  void all_gather(Stream& stream, void* shards, std::size_t size, Window window) override {
    post(stream, [=, this] { gloo_->all_gather(*hardware_.cpu_stream, shards, size, window); });
  }
  void transfer(Stream& stream, std::span<const Message> sends,
                std::span<const Message> receives) override {
    // As in NCCL, the first message each way holds this thread until the peer has called too.
    const Routes routes = route(membership_, sends, receives);
    std::vector<char> tokens(membership_.ranks);
    const auto strangers = [&](const std::vector<Message>& messages, std::set<int>& known,
                               bool incoming) {
      std::vector<Message> greetings;
      for (const Message& message : messages) {
        if (known.insert(message.peer).second) {
          greetings.push_back(
              {message.peer, &tokens[incoming ? message.peer : membership_.rank.value], 1});
        }
      }
      return greetings;
    };
    handshakes_->transfer(*hardware_.cpu_stream, strangers(routes.sends, sent_to_, false),
                          strangers(routes.receives, received_from_, true));
    post(stream, [this, out = std::vector(sends.begin(), sends.end()),
                  in = std::vector(receives.begin(), receives.end())] {
      gloo_->transfer(*hardware_.cpu_stream, out, in);
    });
  }
  void synchronize(Stream& stream) override {
    stream.synchronize();
    failure_.rethrow();
    if (aborted_) {
      throw Disconnected("the collectives were aborted");
    }
  }
  void abort() override {
    aborted_ = true;
    gloo_->abort();
    handshakes_->abort();
  }

 private:
  // As in NCCL, a communicator's collectives run one after another, whatever their streams.
  void post(Stream& stream, std::function<void()> collective) {
    auto& lagging = static_cast<LaggingStream&>(stream);
    lagging.post([this, previous = last_, collective = std::move(collective)] {
      if (previous.valid()) {
        previous.wait();
      }
      failure_.guard([&] {
        try {
          collective();
        } catch (const Disconnected&) {
          handshakes_->abort();
          throw;
        }
      });
    });
    last_ = lagging.mark();
  }

  Hardware& hardware_;
  const Membership membership_;
  const std::unique_ptr<Communicator> gloo_;
  const std::unique_ptr<Communicator> handshakes_;
  std::set<int> sent_to_;
  std::set<int> received_from_;
  std::atomic<bool> aborted_ = false;
  FirstFailure failure_;
  std::shared_future<void> last_;
};

class LaggingDevice final : public Device {
 public:
  LaggingDevice(std::uint64_t seed, Quirks quirks) : seed_(seed), hardware_{std::move(quirks)} {}

  bool is_host() const override { return false; }
  std::unique_ptr<Buffer> allocate(std::size_t bytes) override {
    auto buffer = std::make_unique<LaggingBuffer>();
    buffer->memory = hardware_.cpu->allocate(bytes);
    buffer->listed = hardware_.memory.add({static_cast<const std::byte*>(buffer->data()), bytes});
    return buffer;
  }
  std::unique_ptr<Pin> pin(MutableBytes memory) override {
    auto pin = std::make_unique<LaggingPin>();
    pin->listed = hardware_.pinned.add(memory);
    return pin;
  }
  std::unique_ptr<Stream> create_stream(Urgency /*urgency*/) override {
    return std::make_unique<LaggingStream>(hardware_, mix(seed_, streams_++));
  }
  std::unique_ptr<Event> create_event() override {
    return std::make_unique<LaggingEvent>(hardware_);
  }
  std::unique_ptr<Communicator> create_communicator(const Membership& membership) override {
    return std::make_unique<LaggingCommunicator>(hardware_, membership);
  }
  void set_profiling(bool on) override { hardware_.quirks.set_profiling(on); }

 private:
  const std::uint64_t seed_;
  std::uint64_t streams_ = 0;
  Hardware hardware_;
};

}  // namespace

std::unique_ptr<Device> create_lagging_device(std::uint64_t seed, Quirks quirks) {
  return std::make_unique<LaggingDevice>(seed, std::move(quirks));
}

}  // namespace backstay::kernels
