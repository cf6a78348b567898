#include "runtime/train/optimizer/state_keeper.h"

#include <algorithm>
#include <future>
#include <map>
#include <optional>
#include <thread>
#include <utility>

#include "base/checksum.h"
#include "base/worker.h"
#include "ckpt/slot.h"
#include "runtime/train/bad_numbers.h"

namespace backstay::train {
namespace {

void require_finite(Step step, std::uint32_t not_finite) {
  if (not_finite != 0) {
    throw BadNumbers({rank::Corruption::nan, step, std::nullopt,
                      fmt::format("had weights or moments that are not finite at step {}", step)});
  }
}

class InSlots final : public StateKeeper {
 public:
  explicit InSlots(Publish publish) : publish_(std::move(publish)) {}

  const float* load(Bytes piece) override { return reinterpret_cast<const float*>(piece.data()); }
  Target target(const rank::Draft& draft) override {
    return {reinterpret_cast<float*>(draft.state.data()),
            draft.checksums.empty() ? nullptr : draft.checksums.data(), &not_finite_};
  }
  void save(const rank::Draft& draft) override {
    require_finite(draft.step, std::exchange(not_finite_, 0));
    if (!draft.checksums.empty()) {
      publish_(draft, {});
    }
  }

 private:
  const Publish publish_;
  std::uint32_t not_finite_ = 0;
};

// A snapshot goes like this:
//   1. The training thread marks the end of the optimizer's work, and goes on to the next step.
//   2. The copier thread has a side stream wait for that mark, checksum the state on the device,
//      and copy it to the slot in segments, each with an event.
//   3. Verifier threads check each segment against the device's checksums as its event fires.
//   4. The training thread publishes. It queues the next optimizer only after that, and so after
//      every segment's event.
class OnDevice final : public StateKeeper {
 public:
  OnDevice(kernels::Device& device, kernels::Stream& stream, const ckpt::Layout& layout,
           Publish publish)
      : device_(device),
        stream_(stream),
        publish_(std::move(publish)),
        chunks_(layout.chunks()),
        chunk_bytes_(layout.chunk_bytes),
        pin_bytes_(round_up(kPinBytes, kChunksInSegment * chunk_bytes_)),
        state_(device.allocate(layout.bytes)),
        checksums_(device.allocate(chunks_ * sizeof(std::uint32_t))),
        not_finite_(device.allocate(sizeof(std::uint32_t))),
        updated_(device.create_event()),
        out_of_work_(device.create_event()),
        copied_(divide_up(chunks_, kChunksInSegment)),
        side_(device.create_stream(kernels::Urgency::normal)) {
    std::ranges::generate(copied_, [&] { return device.create_event(); });
  }

  void prepare(const std::vector<MutableBytes>& slots) override {
    pinning_ = in_background([this, slots] {
      const kernels::ProfileRange range(device_, "pin slots");
      for (const MutableBytes slot : slots) {
        pin(slot);
      }
    });
  }

  const float* load(Bytes piece) override {
    finish_pinning();
    pin({const_cast<std::byte*>(piece.data()), piece.size()});
    for (std::size_t done = 0; done < piece.size(); done += pin_bytes_) {
      stream_.upload(piece.subspan(done, std::min(pin_bytes_, piece.size() - done)),
                     static_cast<std::byte*>(state_->data()) + done);
    }
    return static_cast<const float*>(state_->data());
  }

  Target target(const rank::Draft& /*draft*/) override {
    stream_.run(kernels::Zero{{not_finite_->data()}, 1});
    return {static_cast<float*>(state_->data()), nullptr,
            static_cast<std::uint32_t*>(not_finite_->data())};
  }

  void save(const rank::Draft& draft) override {
    if (draft.checksums.empty()) {
      return;
    }
    stream_.record(*updated_);
    open_ = draft;
    filled_ = in_background([this, draft] {
      copy(draft);
      verify(draft);
      require_finite(draft.step, found_not_finite_);
    });
  }

  void poll() override {
    if (open_ && filled_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
      flush();
    }
  }

  void flush() override {
    if (const auto draft = std::exchange(open_, std::nullopt)) {
      const kernels::ProfileRange range(device_, "snapshot: await and publish");
      const Seconds idle = await_filled();
      publish_(*draft, idle);
    }
  }

 private:
  static constexpr std::int64_t kChunksInSegment = 32;
  static constexpr std::int64_t kPinBytes = 256 * kMiB;
  // One thread checks more slowly than a GPU's link delivers.
  static constexpr std::int64_t kMostVerifiers = 8;

  std::future<void> in_background(std::function<void()> body) {
    const auto task = std::make_shared<std::packaged_task<void()>>(std::move(body));
    std::future<void> done = task->get_future();
    copier_.post([task] { (*task)(); });
    return done;
  }

  // Returns for how much of the wait the device had no other work.
  Seconds await_filled() {
    constexpr std::chrono::microseconds kGlance(500);
    stream_.record(*out_of_work_);
    std::optional<Instant> idle_since;
    while (filled_.wait_for(kGlance) != std::future_status::ready) {
      if (!idle_since && out_of_work_->reached()) {
        idle_since = now();
      }
    }
    filled_.get();
    return idle_since ? now() - *idle_since : Seconds();
  }

  // Pinning holds up every other call to the GPU's driver. So it takes no page faults, and goes in
  // parts, which no copy may straddle.
  void pin(MutableBytes slot) {
    for (std::size_t done = 0; done < slot.size(); done += pin_bytes_) {
      const MutableBytes part = slot.subspan(done, std::min(pin_bytes_, slot.size() - done));
      if (!pins_.contains(part.data())) {
        ckpt::fault_in_slots({}, {part});
        pins_.emplace(part.data(), device_.pin(part));
      }
    }
  }

  // So that no copy reads memory while it is being pinned.
  void finish_pinning() {
    if (pinning_.valid()) {
      pinning_.get();
    }
  }

  kernels::Window chunks_of(std::int64_t segment) const {
    return kernels::Window{0, chunks_}.in_shard(segment, kChunksInSegment);
  }

  void copy(const rank::Draft& draft) {
    const kernels::ProfileRange range(device_, "snapshot: checksum and copy");
    const auto* const state = static_cast<const std::byte*>(state_->data());
    auto* const checksums = static_cast<std::uint32_t*>(checksums_->data());
    side_->wait(*updated_);
    side_->run(kernels::Checksum{state, chunks_, chunk_bytes_, checksums});
    side_->download(not_finite_->data(), std::as_writable_bytes(std::span(&found_not_finite_, 1)));
    side_->download(checksums, std::as_writable_bytes(draft.checksums));
    for (std::int64_t segment = 0; segment < std::ssize(copied_); ++segment) {
      const kernels::Window chunks = chunks_of(segment);
      const std::size_t offset = chunks.begin * chunk_bytes_;
      side_->download(state + offset, draft.state.subspan(offset, chunks.size() * chunk_bytes_));
      side_->record(*copied_[segment]);
    }
  }

  void verify(const rank::Draft& draft) const {
    const std::int64_t count = std::min(kMostVerifiers, std::ssize(copied_));
    std::vector<std::future<void>> verifiers(count);
    for (std::int64_t first = 0; first < count; ++first) {
      verifiers[first] = std::async(std::launch::async, [&, first] {
        for (std::int64_t segment = first; segment < std::ssize(copied_); segment += count) {
          verify_segment(draft, segment);
        }
      });
    }
    for (std::future<void>& verifier : verifiers) {
      verifier.get();
    }
  }

  void verify_segment(const rank::Draft& draft, std::int64_t segment) const {
    copied_[segment]->synchronize();
    const kernels::ProfileRange range(device_, "snapshot: verify");
    const kernels::Window chunks = chunks_of(segment);
    for (std::int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      if (checksum(draft.state.subspan(chunk * chunk_bytes_, chunk_bytes_)) !=
          draft.checksums[chunk]) {
        throw Error("chunk {} of the snapshot of step {} was damaged on its way from the GPU",
                    chunk, draft.step);
      }
    }
  }

  kernels::Device& device_;
  kernels::Stream& stream_;
  const Publish publish_;
  const std::int64_t chunks_;
  const std::int64_t chunk_bytes_;
  const std::size_t pin_bytes_;
  const std::unique_ptr<kernels::Buffer> state_;
  const std::unique_ptr<kernels::Buffer> checksums_;
  const std::unique_ptr<kernels::Buffer> not_finite_;
  std::uint32_t found_not_finite_ = 0;
  const std::unique_ptr<kernels::Event> updated_;
  const std::unique_ptr<kernels::Event> out_of_work_;
  std::vector<std::unique_ptr<kernels::Event>> copied_;
  std::optional<rank::Draft> open_;
  std::future<void> filled_;
  std::future<void> pinning_;

  // The copier's. It goes first, then the stream's work, and only then the pins.
  std::map<const std::byte*, std::unique_ptr<kernels::Pin>> pins_;
  const std::unique_ptr<kernels::Stream> side_;
  Worker copier_;
};

}  // namespace

std::unique_ptr<StateKeeper> create_state_keeper(kernels::Device& device, kernels::Stream& stream,
                                                 const ckpt::Layout& layout, Publish publish) {
  if (device.is_host()) {
    return std::make_unique<InSlots>(std::move(publish));
  }
  return std::make_unique<OnDevice>(device, stream, layout, std::move(publish));
}

}  // namespace backstay::train
