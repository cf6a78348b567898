#pragma once

#include <memory>
#include <optional>

#include "base/bytes.h"
#include "base/clock.h"
#include "kernels/communicator.h"
#include "kernels/operators.h"

namespace backstay::kernels {

// Owns zeroed device memory, aligned to 256 bytes. The host may not read it: use Stream::download.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual void* data() const = 0;
};

// A point in a stream's work.
class Event {
 public:
  virtual ~Event() = default;
  // Whether the work that this last marked has run, and a sleep until it has. For any thread.
  virtual bool reached() const { return true; }
  virtual void synchronize() const {}
  // The device's time between two timers that are both reached, if it keeps time.
  virtual std::optional<Seconds> since(const Event& /*earlier*/) const { return std::nullopt; }
};

// While it lives, copies to and from some of the host's memory run beside the device's other work.
class Pin {
 public:
  virtual ~Pin() = default;
};

// Which stream's work a busy device starts first. On the CPU, an urgent stream has one thread of
// its own.
enum class Urgency { normal, high };

// A queue of work that runs in order. Any call may return before its work has run, so the memory
// it names, the host's too, must stay as it is until synchronize(). Work's errors are thrown by
// that call or a later one. One thread at a time uses a stream.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void run(const Operator& op) = 0;
  virtual void upload(Bytes from, void* to) = 0;
  virtual void download(const void* from, MutableBytes to) = 0;

  // Marks the work queued so far.
  virtual void record(Event& event) = 0;
  // Holds back later work until what `event` marks now, on any stream, has run.
  virtual void wait(const Event& event) = 0;
  virtual void synchronize() = 0;
};

// Somewhere to compute. It must outlive all that it creates. Any Error but Disconnected, from a
// device or from one of its streams, leaves it unusable for the rest of the process.
class Device {
 public:
  virtual ~Device() = default;

  // Whether any host memory serves as its memory, and its streams of normal urgency run work
  // before they return.
  virtual bool is_host() const = 0;

  // Throws InputError if the device's memory is too small.
  virtual std::unique_ptr<Buffer> allocate(std::size_t bytes) = 0;
  // `memory` is page-aligned, and must outlive the pin. No copy may reach beyond it from within it.
  // Any thread may call it.
  virtual std::unique_ptr<Pin> pin(MutableBytes /*memory*/) { return std::make_unique<Pin>(); }
  virtual std::unique_ptr<Stream> create_stream(Urgency urgency) = 0;
  virtual std::unique_ptr<Event> create_event() = 0;
  virtual std::unique_ptr<Event> create_timer() { return create_event(); }
  // Not yet connected, so that abort() can be armed first.
  virtual std::unique_ptr<Communicator> create_communicator(const Membership& membership) = 0;

  // For the device's profiler, if it has one. Any thread may open and close its own ranges.
  virtual void open_range(const char* /*name*/) {}
  virtual void close_range() {}
  virtual void set_profiling(bool /*on*/) {}
};

// Names what the calling thread does during its life, on the profiler's timeline.
class ProfileRange {
 public:
  ProfileRange(Device& device, const char* name) : device_(device) { device.open_range(name); }
  ProfileRange(const ProfileRange&) = delete;
  ProfileRange& operator=(const ProfileRange&) = delete;
  ~ProfileRange() { device_.close_range(); }

 private:
  Device& device_;
};

}  // namespace backstay::kernels
