#include <cuda_profiler_api.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdlib>
#include <optional>
#include <utility>

#include "base/log.h"
#include "base/socket.h"
#include "base/units.h"
#include "kernels/backend.h"
#include "kernels/cuda/fused_attention.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/nccl_communicator.h"
#include "kernels/cuda/run.h"

namespace backstay::kernels::cuda {
namespace {

// A thread that skipped this would start a context on GPU 0.
void select(int ordinal) {
  check(cudaSetDevice(ordinal), "start a thread's work");
}

class CudaBuffer final : public Buffer {
 public:
  explicit CudaBuffer(std::size_t bytes) : memory_(allocate_memory(bytes)) {
    // Our streams don't wait for the default one.
    check(cudaMemsetAsync(memory_.get(), 0, bytes, nullptr), "clear new memory");
    check(cudaStreamSynchronize(nullptr), "clear new memory");
  }

  void* data() const override { return memory_.get(); }

 private:
  DeviceMemory memory_;
};

class CudaPin final : public Pin {
 public:
  explicit CudaPin(MutableBytes memory) {
    const cudaError_t status =
        cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterDefault);
    if (status == cudaSuccess) {
      registered_.reset(memory.data());
      return;
    }
    // Clears the error, unless it is sticky.
    cudaGetLastError();
    log_warning(fmt::format("cannot pin {} for the GPU, so copies will be slower: {}",
                            format_bytes(memory.size()), cudaGetErrorString(status)));
  }

 private:
  Owned<void*, cudaHostUnregister> registered_;
};

class CudaEvent final : public Event {
 public:
  CudaEvent(int ordinal, unsigned flags) : ordinal_(ordinal) {
    cudaEvent_t made = nullptr;
    check(cudaEventCreateWithFlags(&made, flags | cudaEventBlockingSync), "create an event");
    event_.reset(made);
  }

  bool reached() const override {
    select(ordinal_);
    const cudaError_t status = cudaEventQuery(event_.get());
    check(status == cudaErrorNotReady ? cudaSuccess : status, "finish the queued work");
    return status == cudaSuccess;
  }

  void synchronize() const override {
    select(ordinal_);
    check(cudaEventSynchronize(event_.get()), "finish the queued work");
  }

  std::optional<Seconds> since(const Event& earlier) const override {
    select(ordinal_);
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, native(earlier), event_.get()), "time a step");
    return Seconds(milliseconds / 1e3);
  }

  static cudaEvent_t native(const Event& event) {
    return static_cast<const CudaEvent&>(event).event_.get();
  }

 private:
  int ordinal_;
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

cudaStream_t create_native_stream(Urgency urgency) {
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "create a stream");
  cudaStream_t made = nullptr;
  check(cudaStreamCreateWithPriority(&made, cudaStreamNonBlocking,
                                     urgency == Urgency::high ? greatest : least),
        "create a stream");
  return made;
}

int major_version_of(int ordinal) {
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal),
        "create a stream");
  return major;
}

class CudaStream final : public Stream {
 public:
  CudaStream(int ordinal, Urgency urgency)
      : ordinal_(ordinal), stream_(create_native_stream(urgency)), queue_(stream_.get()) {}
  ~CudaStream() override { cudaStreamSynchronize(stream_.get()); }

  void run(const Operator& op) override {
    select(ordinal_);
    std::visit([this](const auto& chosen) { dispatch(chosen); }, op);
  }
  void upload(Bytes from, void* to) override {
    check(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyHostToDevice, selected()),
          "copy from the host");
  }
  void download(const void* from, MutableBytes to) override {
    check(cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDeviceToHost, selected()),
          "copy to the host");
  }
  void record(Event& event) override {
    check(cudaEventRecord(CudaEvent::native(event), selected()), "record an event");
  }
  void wait(const Event& event) override {
    check(cudaStreamWaitEvent(selected(), CudaEvent::native(event)), "wait for an event");
  }
  void synchronize() override {
    check(cudaStreamSynchronize(selected()), "finish the queued work");
  }

  static cudaStream_t native(Stream& stream) { return static_cast<CudaStream&>(stream).selected(); }

 private:
  cudaStream_t selected() const {
    select(ordinal_);
    return stream_.get();
  }

  void dispatch(const auto& op) { cuda::run(op, queue_); }
  void dispatch(const Matmul& op) {
    (products_ ? *products_ : products_.emplace()).run(prepare(op, major_, queue_), queue_);
  }
  void dispatch(const Attention& op) { attend(op, op); }
  void dispatch(const AttentionBackward& op) { attend(op, op.forward); }

  void attend(const auto& op, const Attention& forward) {
    if (FusedAttention::covers(forward, major_)) {
      (attention_ ? *attention_ : attention_.emplace(queue_)).run(op);
    } else {
      cuda::run(op, queue_);
    }
  }

  const int ordinal_;
  const int major_ = major_version_of(ordinal_);
  const Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Queue queue_;
  // Made on first use, since most streams only copy or communicate.
  std::optional<Products> products_;
  std::optional<FusedAttention> attention_;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal) : ordinal_(ordinal) {}
  ~CudaDevice() override {
    if (profiling_) {
      cudaProfilerStop();
    }
  }

  bool is_host() const override { return false; }

  std::unique_ptr<Buffer> allocate(std::size_t bytes) override {
    select(ordinal_);
    return std::make_unique<CudaBuffer>(bytes);
  }
  std::unique_ptr<Pin> pin(MutableBytes memory) override {
    select(ordinal_);
    return std::make_unique<CudaPin>(memory);
  }
  std::unique_ptr<Stream> create_stream(Urgency urgency) override {
    select(ordinal_);
    return std::make_unique<CudaStream>(ordinal_, urgency);
  }
  std::unique_ptr<Event> create_event() override {
    select(ordinal_);
    return std::make_unique<CudaEvent>(ordinal_, cudaEventDisableTiming);
  }
  std::unique_ptr<Event> create_timer() override {
    select(ordinal_);
    return std::make_unique<CudaEvent>(ordinal_, cudaEventDefault);
  }
  std::unique_ptr<Communicator> create_communicator(const Membership& membership) override {
    select(ordinal_);
    return create_nccl_communicator(membership, ordinal_, CudaStream::native);
  }

  void open_range(const char* name) override { nvtxRangePushA(name); }
  void close_range() override { nvtxRangePop(); }
  void set_profiling(bool on) override {
    if (std::exchange(profiling_, on) != on) {
      // So that the profile holds whole steps.
      check(cudaDeviceSynchronize(), "finish the queued work");
      check(on ? cudaProfilerStart() : cudaProfilerStop(), "switch the profiler");
    }
  }

 private:
  const int ordinal_;
  bool profiling_ = false;
};

void require(cudaError_t status) {
  if (status == cudaErrorInsufficientDriver) {
    throw InputError(
        "cannot use a GPU: NVIDIA's driver is missing, or too old for CUDA {}. Install it, or give "
        "--device cpu",
        CUDART_VERSION / 1000);
  }
  if (status != cudaSuccess) {
    throw InputError("cannot use a GPU: {}. See nvidia-smi, or give --device cpu",
                     cudaGetErrorString(status));
  }
}

class CudaBackend final : public Backend {
 public:
  // Starts the driver, but no context.
  CudaBackend() { require(cudaGetDeviceCount(&count_)); }

  int count() const override { return count_; }

  std::unique_ptr<Device> open(int index) override {
    constexpr int kOldestMajor = 8;
    const int ordinal = index % count_;
    cudaDeviceProp gpu = {};
    require(cudaGetDeviceProperties(&gpu, ordinal));
    if (gpu.major < kOldestMajor) {
      throw InputError(
          "cannot use GPU {} ({}): its compute capability is {}.{}, and {}.0 is needed. Give "
          "--device cpu",
          ordinal, gpu.name, gpu.major, gpu.minor, kOldestMajor);
    }
    FusedAttention::check_version(gpu.major);
    require(cudaSetDevice(ordinal));
    if (index != ordinal) {
      log_warning(fmt::format("ranks share GPU {}, which is slow and only fit for tests", ordinal));
      // NCCL refuses two ranks on one GPU, unless they seem to be on different hosts.
      setenv("NCCL_HOSTID", fmt::format("{}-{}", host_name(), index).c_str(), 1);
    }
    return std::make_unique<CudaDevice>(ordinal);
  }

 private:
  int count_ = 0;
};

}  // namespace
}  // namespace backstay::kernels::cuda

backstay::kernels::Backend* backstay_backend() {
  static backstay::kernels::cuda::CudaBackend backend;
  return &backend;
}
