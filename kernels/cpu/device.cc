#include "kernels/cpu/device.h"

#include <cstring>

#include "base/mapping.h"
#include "kernels/cpu/gloo_communicator.h"
#include "kernels/cpu/queue.h"
#include "kernels/cpu/run.h"

namespace backstay::kernels::cpu {
namespace {

class CpuBuffer final : public Buffer {
 public:
  explicit CpuBuffer(std::size_t bytes) : memory_(Mapping::anonymous(bytes)) {
    fault_in(memory_.bytes());
  }

  void* data() const override { return memory_.bytes().data(); }

 private:
  Mapping memory_;
};

// Work has run by the time its call returns.
class CpuStream final : public Stream {
 public:
  void run(const Operator& op) override {
    std::visit([](const auto& chosen) { cpu::run(chosen); }, op);
  }
  void upload(Bytes from, void* to) override { std::memcpy(to, from.data(), from.size()); }
  void download(const void* from, MutableBytes to) override {
    std::memcpy(to.data(), from, to.size());
  }
  void record(Event& event) override { static_cast<QueueEvent&>(event).set_mark({}); }
  void wait(const Event& event) override { event.synchronize(); }
  void synchronize() override {}
};

class CpuDevice final : public Device {
 public:
  bool is_host() const override { return true; }
  std::unique_ptr<Buffer> allocate(std::size_t bytes) override {
    return std::make_unique<CpuBuffer>(bytes);
  }
  std::unique_ptr<Stream> create_stream(Urgency urgency) override {
    std::unique_ptr<Stream> stream = std::make_unique<CpuStream>();
    return urgency == Urgency::high ? create_queue(std::move(stream)) : std::move(stream);
  }
  std::unique_ptr<Event> create_event() override { return std::make_unique<QueueEvent>(); }
  std::unique_ptr<Communicator> create_communicator(const Membership& membership) override {
    return network_.create_communicator(membership);
  }

 private:
  GlooNetwork network_;
};

}  // namespace

std::unique_ptr<Device> create_device() {
  return std::make_unique<CpuDevice>();
}

}  // namespace backstay::kernels::cpu
