#include "kernels/cuda/fused_attention.h"

#include <cudnn_frontend.h>

#include <array>
#include <cmath>
#include <map>
#include <unordered_map>

#include "base/error.h"

namespace backstay::kernels::cuda {
namespace {

namespace fe = cudnn_frontend;
using fe::graph::Graph;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;
using Addresses = std::unordered_map<std::int64_t, void*>;

// A gradient's number is its tensor's plus kGradient.
enum Uid : std::int64_t { kQueries = 1, kKeys, kValues, kOut, kLogSumExp, kGradient };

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

float scale_of(const Heads& heads) {
  return 1 / std::sqrt(static_cast<float>(heads.size));
}

void describe_forward(Graph& graph, const Heads& heads) {
  auto options = fe::graph::SDPA_attributes();
  options.set_name("attention")
      .set_generate_stats(true)
      .set_causal_mask(true)
      .set_attn_scale(scale_of(heads));
  const auto [out, log_sum_exp] =
      graph.sdpa(input(graph, heads, kQueries), input(graph, heads, kKeys),
                 input(graph, heads, kValues), options);
  shape(out->set_output(true), heads, kOut);
  shape(log_sum_exp->set_output(true), heads, kLogSumExp);
}

void describe_backward(Graph& graph, const Heads& heads) {
  auto options = fe::graph::SDPA_backward_attributes();
  options.set_name("attention_backward")
      .set_deterministic_algorithm(true)
      .set_causal_mask(true)
      .set_attn_scale(scale_of(heads));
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
  }

  void execute(const Heads& heads, bool backward, Addresses addresses) {
    auto& graph =
        built_[{heads.batch, heads.sequence, heads.queries, heads.groups, heads.size, backward}];
    if (!graph) {
      graph = build(heads, backward);
    }
    std::int64_t bytes = 0;
    check(graph->get_workspace_size(bytes), "size attention's workspace");
    check(graph->execute(handle_.get(), addresses, queue_.scratch(bytes)), "run attention");
  }

 private:
  std::unique_ptr<Graph> build(const Heads& heads, bool backward) const {
    auto graph = std::make_unique<Graph>();
    graph->set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    (backward ? describe_backward : describe_forward)(*graph, heads);
    check(graph->build(handle_.get(), {fe::HeurMode_t::A}), "build attention for this shape");
    return graph;
  }

  Queue& queue_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  std::map<std::array<std::int64_t, 6>, std::unique_ptr<Graph>> built_;
};

void FusedAttention::check_version(int major) {
  constexpr int kHopper = 9;
  constexpr std::size_t kDeterministicEverywhere = 91801;
  if (major != kHopper && cudnnGetVersion() < kDeterministicEverywhere) {
    throw InputError(
        "cannot use this GPU: its deterministic attention needs cuDNN 9.18.1 or later, and this is "
        "version {}. Upgrade cuDNN, or give --device cpu",
        cudnnGetVersion());
  }
}

bool FusedAttention::covers(const Attention& op) {
  const Heads& heads = op.heads;
  return op.qkv.type == DType::bf16 && heads.size % 8 == 0 && heads.size <= 128 &&
         heads.sequence >= 64 && heads.batch * heads.queries * heads.sequence % 64 == 0;
}

FusedAttention::FusedAttention(Queue& queue) : graphs_(std::make_unique<Graphs>(queue)) {}

FusedAttention::~FusedAttention() = default;

void FusedAttention::run(const Attention& op) {
  graphs_->execute(op.heads, false, addresses_of(op));
}

void FusedAttention::run(const AttentionBackward& op) {
  Addresses addresses = addresses_of(op.forward);
  add_qkv(addresses, op.qkv_gradient, op.forward.heads, kGradient);
  addresses[std::int64_t{kGradient} + kOut] = op.out_gradient.data;
  graphs_->execute(op.forward.heads, true, std::move(addresses));
}

}  // namespace backstay::kernels::cuda
