#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "kernels/communicator.h"
#include "kernels/operators.h"

namespace backstay::kernels {

// Owns zeroed, page-aligned memory on a device. The host may not read it: use Stream::download.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual void* data() const = 0;
};

// A point in a stream's work.
class Event {
 public:
  virtual ~Event() = default;
};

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
  // Holds back later work until what `event` last marked, on any stream, has run.
  virtual void wait(const Event& event) = 0;
  virtual void synchronize() = 0;
};

// Somewhere to compute. It must outlive all that it creates.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::unique_ptr<Buffer> allocate(std::size_t bytes) = 0;
  virtual std::unique_ptr<Stream> create_stream() = 0;
  virtual std::unique_ptr<Event> create_event() = 0;
  // Not yet connected, so that abort() can be armed first.
  virtual std::unique_ptr<Communicator> create_communicator(const Membership& membership) = 0;
};

// The names of the devices that this machine has.
std::vector<std::string> present_devices();

// Throws InputError for a device that isn't present.
std::unique_ptr<Device> open_device(const std::string& name);

}  // namespace backstay::kernels
