#include "tests/kernels/emulation/device.h"

#include <utility>
#include <vector>

#include "kernels/cpu/device.h"
#include "kernels/cuda/operands.h"
#include "kernels/cuda/run.h"
#include "tests/kernels/scaled_fp8.h"

namespace backstay::kernels {
namespace {

class EmulatedStream final : public Stream {
 public:
  explicit EmulatedStream(std::unique_ptr<Stream> cpu) : cpu_(std::move(cpu)) {}

  void run(const Operator& op) override {
    std::visit([this](const auto& chosen) { dispatch(chosen); }, op);
  }
  void upload(Bytes from, void* to) override { cpu_->upload(from, to); }
  void download(const void* from, MutableBytes to) override { cpu_->download(from, to); }
  void record(Event& /*event*/) override {}
  void wait(const Event& /*event*/) override {}
  void synchronize() override {}

 private:
  void dispatch(const auto& op) { cuda::run(op, queue_); }
  void dispatch(const Matmul& op) {
    const cuda::Operands operands = cuda::prepare(op, cuda::kHopper, queue_);
    Matmul plain = operands.op;
    std::vector<float> left;
    std::vector<float> right;
    if (plain.fp8 != Fp8::off) {
      left = decode_fp8(plain.left.data, operands.left_scales, op.rows, plain.depth, false);
      right = decode_fp8(plain.right.data, operands.right_scales, op.columns, plain.depth,
                         op.fp8 == Fp8::tiles);
      plain.left = {left.data()};
      plain.right = {right.data()};
      plain.fp8 = Fp8::off;
    }
    cpu_->run(plain);
  }

  const std::unique_ptr<Stream> cpu_;
  cuda::Queue queue_{nullptr};
};

class EmulatedDevice final : public Device {
 public:
  bool is_host() const override { return true; }
  std::unique_ptr<Buffer> allocate(std::size_t bytes) override { return cpu_->allocate(bytes); }
  std::unique_ptr<Stream> create_stream(Urgency /*urgency*/) override {
    return std::make_unique<EmulatedStream>(cpu_->create_stream(Urgency::normal));
  }
  std::unique_ptr<Event> create_event() override { return cpu_->create_event(); }
  std::unique_ptr<Communicator> create_communicator(const Membership& membership) override {
    return cpu_->create_communicator(membership);
  }

 private:
  const std::unique_ptr<Device> cpu_ = cpu::create_device();
};

}  // namespace

std::unique_ptr<Device> create_emulated_device() {
  return std::make_unique<EmulatedDevice>();
}

}  // namespace backstay::kernels
