#include "runtime/train/model/branch.h"
#include "runtime/train/model/dispatch.h"
#include "runtime/train/model/feed_forward.h"

namespace backstay::train {
namespace {

using kernels::Array;

template <class Element>
Element* elements_of(Array array) {
  return static_cast<Element*>(array.data);
}

// A mixture of experts. The device chooses each token's experts, and the host sorts the tokens by
// them. Tensor-parallel ranks all make the same choices, and each has a slice of every expert.
class Experts final : public Branch {
 public:
  Experts(Wiring& wiring, const ParameterMap::Layer& layer)
      : options_(wiring.options),
        shape_(wiring.shape),
        context_rank_(wiring.seat.context),
        rows_(wiring.rows),
        choices_(rows_ * shape_.picks),
        router_(wiring, layer.router, shape_.hidden, shape_.experts, Linear::Use::other),
        networks_(wiring, layer, shape_.expert_ffn),
        decisions_(wiring.kept("decisions", 2 * choices_ * options_.layout.context, DType::i32)),
        route_{wiring.kept_floats("probabilities", rows_ * shape_.experts),
               elements_of<std::int32_t>(decisions_ + 2 * context_rank_ * choices_),
               elements_of<float>(decisions_ + (2 * context_rank_ + 1) * choices_),
               rows_,
               shape_.experts,
               shape_.picks,
               !shape_.pre_softmax},
        places_(wiring.kept("places", choices_, DType::i32)),
        tokens_(wiring.kept("tokens", choices_ + kExpertRowGrain * shape_.experts, DType::i32)),
        gates_(wiring.kept_floats("gates", choices_ + kExpertRowGrain * shape_.experts)),
        balance_(wiring.kept_floats("balance", shape_.experts)),
        gates_gradient_(wiring.scratch("gates gradient", choices_, DType::f32)),
        logits_gradient_(wiring.scratch("router gradient", rows_ * shape_.experts)),
        inputs_(wiring.growing_kept("inputs")),
        wide_(wiring.growing_kept("wide")),
        active_(wiring.growing_kept("active")),
        results_(wiring.growing_kept("results")),
        routed_(wiring.growing_scratch("routed")),
        arrived_(wiring.growing_scratch("arrived")),
        active_gradient_(wiring.growing_scratch("active gradient")) {
    if (options_.layout.expert > 1) {
      dispatch_.emplace(wiring);
    }
  }

  void forward(const Pass& pass, Array in, Array out) override {
    router_.forward(pass, in, {route_.probabilities}, rows_);
    pass.run(route_);
    plan(pass);
    send(pass, in, nullptr, inputs_.array());
    const Array outputs = (dispatch_ ? arrived_ : results_).array();
    networks_.forward(pass, runs_, arrays(), outputs);
    if (dispatch_) {
      dispatch_->from_experts(pass, outputs, results_.array());
    }
    pass.run(combination(results_.array(), route_.gates, out));
  }

  void backward(const Pass& pass, Array in, Array out_gradient, Array in_gradient) override {
    auto* const gates_gradient = elements_of<float>(gates_gradient_);
    pass.run(kernels::GatherWeightsBackward{combination(results_.array(), route_.gates, {}),
                                            out_gradient, gates_gradient});
    pass.run(kernels::RouteBackward{route_, gates_gradient, balance_, logits_gradient_});
    router_.backward(pass, in, logits_gradient_, in_gradient, rows_,
                     pass.batch.accumulate || shape_.static_gate);

    // An expert's gradient of its inputs takes the place of that of its outputs.
    const Array gradient = arrived_.array();
    send(pass, out_gradient, gates_, gradient);
    networks_.backward(pass, runs_, arrays(), gradient, active_gradient_.array(), gradient);
    if (dispatch_) {
      dispatch_->from_experts(pass, gradient, routed_.array());
    }
    kernels::Gather back =
        combination(dispatch_ ? routed_.array() : gradient, nullptr, in_gradient);
    back.accumulate = true;
    pass.run(back);
  }

 private:
  // Only here is nothing queued, so only here may arrays grow and the host's copies change.
  void plan(const Pass& pass) {
    host_decisions_.resize(2 * choices_ * options_.layout.context);
    pass.all_gather(Circle::context, decisions_, 2 * choices_);
    pass.download(decisions_.data, std::as_writable_bytes(std::span(host_decisions_)));
    routing_ = route(options_, context_rank_, host_decisions_);
    runs_ = dispatch_ ? dispatch_->agree(pass, routing_) : routing_.runs;

    const std::int64_t routed = routing_.runs.back().end;
    const std::int64_t arrived = runs_.back().end;
    inputs_.reserve(arrived * shape_.hidden);
    wide_.reserve(arrived * networks_.wide_size());
    active_.reserve(arrived * networks_.active_size());
    results_.reserve(routed * shape_.hidden);
    routed_.reserve(dispatch_ ? routed * shape_.hidden : 0);
    arrived_.reserve(arrived * shape_.hidden);
    active_gradient_.reserve(arrived * networks_.active_size());

    weigh_balance(pass.weight);
    const auto upload = [&](const auto& values, void* to) {
      if (!values.empty()) {
        pass.stream.upload(std::as_bytes(std::span(values)), to);
      }
    };
    upload(routing_.places, places_.data);
    upload(routing_.tokens, tokens_.data);
    upload(routing_.gates, gates_);
    upload(host_balance_, balance_);
  }

  // A micro-batch of N tokens adds coefficient x experts x sum(P x C) / (picks x N^2) to its mean
  // loss, where P is an expert's summed probability and C how often it was chosen.
  void weigh_balance(float weight) {
    const double tokens = options_.micro_batch * shape_.sequence;
    const double factor = shape_.balance_coefficient * shape_.experts * weight /
                          (shape_.picks * tokens * options_.layout.tensor);
    host_balance_.clear();
    for (const std::int64_t chosen : routing_.wanted) {
      host_balance_.push_back(factor * chosen);
    }
  }

  // Brings each token's row to its experts.
  void send(const Pass& pass, Array rows, const float* weights, Array to) const {
    const Array routed = dispatch_ ? routed_.array() : to;
    if (!routing_.tokens.empty()) {
      pass.run(kernels::Gather{.indices = elements_of<std::int32_t>(tokens_),
                               .table = rows,
                               .out = routed,
                               .rows = std::ssize(routing_.tokens),
                               .width = shape_.hidden,
                               .weights = weights});
    }
    if (dispatch_) {
      dispatch_->to_experts(pass, routed, to);
    }
  }

  kernels::Gather combination(Array routed, const float* weights, Array out) const {
    return {elements_of<std::int32_t>(places_),
            routed,
            out,
            rows_,
            shape_.hidden,
            shape_.picks,
            weights};
  }

  Networks::Arrays arrays() const { return {inputs_.array(), wide_.array(), active_.array()}; }

  const TrainOptions& options_;
  const Architecture& shape_;
  const std::int64_t context_rank_;
  const std::int64_t rows_;
  const std::int64_t choices_;
  const Linear router_;
  const Networks networks_;
  std::optional<Dispatch> dispatch_;

  const Array decisions_;
  const kernels::Route route_;
  // The device's copies of the routing.
  const Array places_;
  const Array tokens_;
  float* const gates_;
  float* const balance_;
  const Array gates_gradient_;
  const Array logits_gradient_;

  // The rows of this rank's experts.
  Growing& inputs_;
  Growing& wide_;
  Growing& active_;
  // What the experts made of this rank's tokens.
  Growing& results_;
  // For rows on their way: this rank's tokens', and its experts'.
  Growing& routed_;
  Growing& arrived_;
  Growing& active_gradient_;

  std::vector<std::int32_t> host_decisions_;
  Routing routing_;
  std::vector<kernels::Window> runs_;
  std::vector<float> host_balance_;
};

}  // namespace

std::unique_ptr<Branch> create_experts(Wiring& wiring, const ParameterMap::Layer& layer) {
  return std::make_unique<Experts>(wiring, layer);
}

}  // namespace backstay::train
