#include "kernels/cuda/fused_attention.h"

#include <cudnn_frontend.h>

#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <unordered_map>

#include "base/error.h"
#include "kernels/cuda/run.h"
#include "kernels/random.h"

namespace backstay::kernels::cuda {
namespace {

namespace fe = cudnn_frontend;
using fe::graph::Graph;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;
using Addresses = std::unordered_map<std::int64_t, void*>;

// A gradient's number is its tensor's plus kGradient.
enum Uid : std::int64_t {
  kQueries = 1,
  kKeys,
  kValues,
  kOut,
  kLogSumExp,
  kSeed,
  kOffset,
  kGradient
};

void check(cudnnStatus_t status, const char* action) {
  if (status != CUDNN_STATUS_SUCCESS) {
    throw Error("cuDNN cannot {}: {}", action, cudnnGetErrorString(status));
  }
}

void check(fe::error_t status, const char* action) {
  if (status.is_bad()) {
    throw Error("cuDNN cannot {}: {}", action, status.get_message());
  }
}

// cuDNN's axes are sample, head, position and element. The strides pick each tensor out of our
// rows, so nothing is copied.
void shape(fe::graph::Tensor_attributes& tensor, const Heads& heads, Uid uid,
           bool gradient = false) {
  tensor.set_uid(gradient ? uid + std::int64_t{kGradient} : uid);
  if (uid == kLogSumExp) {
    tensor.set_data_type(fe::DataType_t::FLOAT)
        .set_dim({heads.batch, heads.queries, heads.sequence, 1})
        .set_stride({heads.queries * heads.sequence, heads.sequence, 1, 1});
    return;
  }
  const std::int64_t count = uid == kKeys || uid == kValues ? heads.groups : heads.queries;
  const std::int64_t row = uid == kOut ? heads.queries * heads.size : heads.row_width();
  tensor.set_dim({heads.batch, count, heads.sequence, heads.size})
      .set_stride({heads.sequence * row, heads.size, row, 1});
}

Tensor input(Graph& graph, const Heads& heads, Uid uid, bool gradient = false) {
  fe::graph::Tensor_attributes tensor;
  shape(tensor, heads, uid, gradient);
  return graph.tensor(tensor);
}

Tensor number(Graph& graph, Uid uid) {
  return graph.tensor(fe::graph::Tensor_attributes()
                          .set_uid(uid)
                          .set_data_type(fe::DataType_t::INT64)
                          .set_dim({1, 1, 1, 1})
                          .set_stride({1, 1, 1, 1}));
}

// What both passes must agree on.
void configure(auto& options, Graph& graph, const Attention& op) {
  options.set_causal_mask(true).set_attn_scale(1 / std::sqrt(static_cast<float>(op.heads.size)));
  if (op.dropout.rate > 0) {
    options.set_dropout(op.dropout.rate, number(graph, kSeed), number(graph, kOffset));
  }
}

void describe_forward(Graph& graph, const Attention& op) {
  const Heads& heads = op.heads;
  auto options = fe::graph::SDPA_attributes();
  configure(options.set_name("attention").set_generate_stats(true), graph, op);
  const auto [out, log_sum_exp] =
      graph.sdpa(input(graph, heads, kQueries), input(graph, heads, kKeys),
                 input(graph, heads, kValues), options);
  shape(out->set_output(true), heads, kOut);
  shape(log_sum_exp->set_output(true), heads, kLogSumExp);
}

void describe_backward(Graph& graph, const Attention& op) {
  const Heads& heads = op.heads;
  auto options = fe::graph::SDPA_backward_attributes();
  configure(options.set_name("attention_backward").set_deterministic_algorithm(true), graph, op);
  const auto [queries, keys, values] = graph.sdpa_backward(
      input(graph, heads, kQueries), input(graph, heads, kKeys), input(graph, heads, kValues),
      input(graph, heads, kOut), input(graph, heads, kOut, true), input(graph, heads, kLogSumExp),
      options);
  shape(queries->set_output(true), heads, kQueries, true);
  shape(keys->set_output(true), heads, kKeys, true);
  shape(values->set_output(true), heads, kValues, true);
}

void add_qkv(Addresses& addresses, Array qkv, const Heads& heads, std::int64_t offset) {
  addresses[offset + kQueries] = qkv.data;
  addresses[offset + kKeys] = (qkv + heads.queries * heads.size).data;
  addresses[offset + kValues] = (qkv + (heads.queries + heads.groups) * heads.size).data;
}

Addresses addresses_of(const Attention& op) {
  Addresses addresses = {{kOut, op.out.data}, {kLogSumExp, op.log_sum_exp}};
  add_qkv(addresses, op.qkv, op.heads, 0);
  return addresses;
}

}  // namespace

class FusedAttention::Graphs {
 public:
  explicit Graphs(Queue& queue) : queue_(queue) {
    cudnnHandle_t made = nullptr;
    check(cudnnCreate(&made), "start");
    handle_.reset(made);
    check(cudnnSetStream(made, queue.stream()), "use a stream");
    store_number(0, static_cast<std::uint64_t*>(offset_.get()), queue);
  }

  void execute(const Attention& op, bool backward, Addresses addresses) {
    const Heads& heads = op.heads;
    auto& graph = built_[{heads.batch, heads.sequence, heads.queries, heads.groups, heads.size,
                          static_cast<int>(op.qkv.type),
                          std::bit_cast<std::int32_t>(op.dropout.rate), backward}];
    if (!graph) {
      graph = build(op, backward);
    }
    if (op.dropout.rate > 0) {
      seed(op.dropout, addresses);
    }
    std::int64_t bytes = 0;
    check(graph->get_workspace_size(bytes), "size attention's workspace");
    check(graph->execute(handle_.get(), addresses, queue_.scratch(bytes)), "run attention");
  }

 private:
  // cuDNN counts samples and heads from 0, so the first ones go into its generator's key.
  void seed(const AttentionDropout& dropout, Addresses& addresses) {
    addresses[kSeed] = seed_.get();
    addresses[kOffset] = offset_.get();
    store_number(mix(mix(dropout.key, dropout.first_sample), dropout.first_head),
                 static_cast<std::uint64_t*>(seed_.get()), queue_);
  }

  std::unique_ptr<Graph> build(const Attention& op, bool backward) const {
    auto graph = std::make_unique<Graph>();
    graph
        ->set_io_data_type(op.qkv.type == DType::f16 ? fe::DataType_t::HALF
                                                     : fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    (backward ? describe_backward : describe_forward)(*graph, op);
    check(graph->build(handle_.get(), {fe::HeurMode_t::A}), "build attention for this shape");
    return graph;
  }

  Queue& queue_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  const DeviceMemory seed_ = allocate_memory(sizeof(std::uint64_t));
  const DeviceMemory offset_ = allocate_memory(sizeof(std::uint64_t));
  std::map<std::array<std::int64_t, 8>, std::unique_ptr<Graph>> built_;
};

void FusedAttention::check_version(int major) {
  constexpr std::size_t kDeterministicEverywhere = 91801;
  if (major != kHopper && cudnnGetVersion() < kDeterministicEverywhere) {
    throw InputError(
        "cannot use this GPU: its deterministic attention needs cuDNN 9.18.1 or later, and this is "
        "version {}. Upgrade cuDNN, or give --device cpu",
        cudnnGetVersion());
  }
}

bool FusedAttention::covers(const Attention& op, int major) {
  const Heads& heads = op.heads;
  const bool fits = heads.size <= 128 || (heads.size == 256 && major == kHopper);
  const bool deterministic = op.dropout.rate == 0 || major != kBlackwell;
  return op.qkv.type != DType::f32 && heads.size % 8 == 0 && fits && deterministic &&
         heads.sequence >= 64 && heads.batch * heads.queries * heads.sequence % 64 == 0;
}

FusedAttention::FusedAttention(Queue& queue) : graphs_(std::make_unique<Graphs>(queue)) {}

FusedAttention::~FusedAttention() = default;

void FusedAttention::run(const Attention& op) {
  graphs_->execute(op, false, addresses_of(op));
}

void FusedAttention::run(const AttentionBackward& op) {
  Addresses addresses = addresses_of(op.forward);
  add_qkv(addresses, op.qkv_gradient, op.forward.heads, kGradient);
  addresses[std::int64_t{kGradient} + kOut] = op.out_gradient.data;
  graphs_->execute(op.forward, true, std::move(addresses));
}

}  // namespace backstay::kernels::cuda
