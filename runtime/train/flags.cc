#include "runtime/train/flags.h"

#include "runtime/train/bindings.h"

namespace backstay::train {
namespace {

constexpr auto kIdentity = Flag::Role::identity;
constexpr auto kSetting = Flag::Role::setting;
constexpr auto kFree = Flag::Role::free;

constexpr double kDeepest = 1 << 14;
constexpr double kWidest = 1 << 20;
constexpr double kLongest = 1 << 24;
constexpr double kMostSteps = 1e11;
constexpr double kMostTokens = 9e15;
constexpr double kHuge = 1e30;
constexpr double kTiny = 1e-30;
constexpr double kBelowOne = 0.9999999;

void append(std::vector<Flag>& flags, const char* group, std::vector<Flag> more) {
  for (Flag& flag : more) {
    flag.group = flag.group.empty() ? group : flag.group;
    flags.push_back(std::move(flag));
  }
}

std::vector<Flag> shape_flags(Architecture& shape) {
  return {
      {"--num-layers", number(shape.layers, 1, kDeepest), kIdentity, "Transformer layers"},
      {"--hidden-size", number(shape.hidden, 1, kWidest), kIdentity,
       "Width of the residual stream"},
      {"--num-attention-heads", number(shape.heads, 1, kWidest), kIdentity, "Query heads"},
      {"--num-query-groups", number(shape.query_groups, 1, kWidest), kIdentity,
       "Key and value heads"},
      {"--kv-channels", number(shape.head_size, 1, kDeepest), kIdentity, "Size of a head"},
      {"--ffn-hidden-size", number(shape.ffn, 1, kWidest), kIdentity,
       "Width of the feed-forward network"},
      {"--vocab-size", number(shape.vocabulary, 1, kLongest), kIdentity, "Distinct tokens"},
      {"--seq-length", number(shape.sequence, 1, kLongest), kIdentity, "Tokens in a sample"},
      {"--max-position-embeddings", number(shape.max_positions, 1, kLongest), kIdentity,
       "Longest sequence. With no --model, it selects Megatron's defaults, which make a GPT"},
  };
}

std::vector<Flag> part_flags(Architecture& shape) {
  return {
      {"--normalization", choice(shape.normalization, {"RMSNorm", "LayerNorm"}), kIdentity,
       "The kind of norm"},
      {"--norm-epsilon", number(shape.norm_epsilon, kTiny, 1), kSetting, "The norms' epsilon",
       "--layernorm-epsilon"},
      {"--apply-layernorm-1p", toggle(shape.zero_centered_norm), kIdentity,
       "Norms scale by 1 + their weights"},
      {"--position-embedding-type", choice(shape.positions, {"rope", "learned_absolute"}),
       kIdentity, "How tokens know their places"},
      {"--rotary-base", number(shape.rotary_base, 1, kHuge), kSetting, "RoPE's base"},
      {"--use-rope-scaling", toggle(shape.rope_scaling), kSetting, "Llama 3.1's RoPE scaling"},
      {"--rope-scaling-factor", number(shape.rope_factor, 1, kWidest), kSetting, "Its factor"},
      {"--activation", choice(shape.activation, {"swiglu", "geglu", "gelu"}), kIdentity,
       "Of the feed-forward network"},
      {"--add-bias-linear", toggle(shape.bias), kIdentity, "Biases in the layers' linear maps"},
      {"--tie-embeddings", toggle(shape.tied), kIdentity, "Use the embedding as the head"},
      {"--scale-embeddings", toggle(shape.scale_embeddings), kIdentity,
       "Multiply embeddings by the root of the hidden size"},
      {"--hidden-dropout", number(shape.hidden_dropout, 0, 0.999), kSetting,
       "Of the embeddings, and of what each block adds"},
      {"--attention-dropout", number(shape.attention_dropout, 0, 0.999), kSetting,
       "Of attention's probabilities"},
  };
}

std::vector<Flag> expert_flags(Architecture& shape) {
  return {
      {"--num-experts", number(shape.experts, 0, 1024), kIdentity,
       "Experts in a layer; 0 or 1 for a dense model", "--ep-size"},
      {"--moe-router-topk", number(shape.picks, 1, 64), kIdentity, "Experts for each token",
       "--topk"},
      {"--moe-layer-freq", number(shape.expert_interval, 1, kDeepest), kIdentity,
       "Experts in every Nth layer, from the first"},
      {"--moe-ffn-hidden-size", number(shape.expert_ffn, 1, kWidest), kIdentity,
       "Width of an expert"},
      {"--moe-router-pre-softmax", toggle(shape.pre_softmax), kIdentity,
       "Don't make the chosen experts' weights sum to 1"},
      {"--static-gate", toggle(shape.static_gate), kIdentity, "One router for all layers"},
      {"--moe-aux-loss-coeff", number(shape.balance_coefficient, 0, 1e3), kSetting,
       "Weight of the load-balancing loss", "--moe-loss-coeff"},
      {"--moe-expert-capacity-factor", number(shape.capacity_factor, 0, 1e3), kSetting,
       "An expert drops tokens beyond this many times an even share; 0 for none",
       "--moe-train-capacity-factor"},
  };
}

std::vector<Flag> run_flags(TrainOptions& options) {
  return {
      {"--model", word(options.model), kFree, "A preset, such as tiny, small, gpt2, 1.3B or 8B",
       "--model-size"},
      {"--micro-batch-size", number(options.micro_batch, 1, kLongest), kFree,
       "Samples in one forward and backward pass", "--mb-size"},
      {"--global-batch-size", number(options.global_batch, 1, kLongest), kIdentity,
       "Samples in a step, over all ranks"},
      {"--max-steps", number(options.max_steps, 1, kMostSteps), kFree,
       "The step to train to; by default, the end of the budget or 1000"},
      {"--train-iters", number(options.budget.steps, 1, kMostSteps), kFree, "A budget in steps"},
      {"--train-samples", number(options.budget.samples, 1, kMostTokens), kFree, "Or in samples"},
      {"--train-tokens", number(options.budget.tokens, 1, kMostTokens), kFree, "Or in tokens"},
      {"--eval-interval", number(options.eval_interval, 1, kMostSteps), kFree,
       "Steps between evaluations", "--val-check-interval"},
      {"--eval-iters", number(options.eval_batches, 0, kLongest), kFree,
       "Global batches in an evaluation", "--limit-val-batches"},
      {"--seed", number(options.seed, 0, kMostTokens), kIdentity,
       "Seed of the initial weights, dropout and sample order"},
      {"--init-method-std", number(options.init_std, 0, 1e3), kSetting,
       "Deviation of the initial matrices"},
      {"--scaled-init", toggle(options.scaled_init), kSetting,
       "Divide that by the root of twice the layers for blocks' last matrices"},
      {"--group-query-attention", toggle(options.group_query_attention), kFree,
       "Share keys and values among query heads (one group, unless --num-query-groups)"},
      {"--make-vocab-size-divisible-by", number(options.vocabulary_grain, 1, kDeepest), kFree,
       "Pad each rank's part of the vocabulary to a multiple of this"},
      {"--device", word(options.device), kFree, "cpu or cuda; by default cuda if there is a GPU"},
      {"--check-weights-interval", number(options.check_weights_interval, 0, kMostSteps), kFree,
       "Steps between comparisons of the ranks' weights; 0 for none"},
      {"--profile", toggle(options.profile), kFree, "Run the CUDA profiler in steps 11 and 12"},
      {"--profile-step-start", number(options.profile_start, 0, kMostSteps), kFree,
       "Start it after this step"},
      {"--profile-step-end", number(options.profile_end, 0, kMostSteps), kFree,
       "Stop it after this step"},
      {"--profile-ranks", list(options.profile_ranks), kFree, "Run it on these ranks only"},
      {"--dry-run", toggle(options.dry_run), kFree, "Print the resolved job, and start nothing"},
  };
}

std::vector<Flag> rate_flags(LearningRate& rate) {
  std::vector<Flag> flags = {
      {"--lr", number(rate.most, 0, kHuge), kSetting, "The learning rate at its peak"},
      {"--min-lr", number(rate.least, 0, kHuge), kSetting, "What it decays to"},
      {"--lr-warmup-init", number(rate.initial, 0, kHuge), kSetting, "What it warms up from"},
      {"--lr-warmup-fraction", number(rate.warmup_fraction, 0, 1), kSetting,
       "The warm-up, as a part of the time until the decay ends"},
      {"--lr-decay-style",
       choice(rate.decay, {"constant", "linear", "cosine", "inverse-square-root", "WSD"}), kSetting,
       "How it decays"},
      {"--lr-wsd-decay-style",
       choice(rate.ending, {"exponential", "linear", "cosine", "minus_sqrt"}), kSetting,
       "How WSD ends"},
  };
  const auto add_length = [&](const std::string& stem, Length& length, const char* help) {
    flags.push_back({stem + "-iters", number(length.steps, 0, kMostSteps), kSetting, help});
    flags.push_back({stem + "-samples", number(length.samples, 0, kMostTokens), kSetting, help});
    flags.push_back({stem + "-tokens", number(length.tokens, 0, kMostTokens), kSetting, help});
  };
  add_length("--lr-warmup", rate.warmup, "Length of the warm-up");
  add_length("--lr-decay", rate.decay_length, "When the decay ends; by default, with the budget");
  add_length("--lr-wsd-decay", rate.ending_length, "Length of WSD's decay");
  return flags;
}

std::vector<Flag> optimizer_flags(TrainOptions& options) {
  return {
      {"--weight-decay", number(options.weight_decay, 0, 1e3), kSetting,
       "AdamW's decay of matrices"},
      {"--adam-beta1", number(options.adam_beta1, 0, kBelowOne), kSetting,
       "Decay of the first moment"},
      {"--adam-beta2", number(options.adam_beta2, 0, kBelowOne), kSetting,
       "Decay of the second moment"},
      {"--adam-eps", number(options.adam_eps, kTiny, 1), kSetting, "AdamW's epsilon"},
      {"--clip-grad", number(options.clip_grad, 0, kHuge), kSetting,
       "Largest gradient norm; 0 for no clipping"},
      {"--optimizer-cpu-offload", toggle(options.offload_optimizer), kFree,
       "Keep the optimizer's state in the snapshot slots, and update it on the CPU"},
  };
}

std::vector<Flag> precision_flags(TrainOptions& options) {
  LossScaling& scaling = options.loss_scaling;
  return {
      {"--bf16", toggle(options.bf16), kSetting,
       "Compute in bf16, with fp32 master weights (the default)"},
      {"--fp16", toggle(options.fp16), kSetting, "Compute in fp16, with a scaled loss"},
      {"--fp32", toggle(options.fp32), kSetting, "Compute in fp32"},
      {"--loss-scale", number(scaling.fixed, 0, kHuge), kSetting,
       "A fixed scale; by default it adapts"},
      {"--initial-loss-scale", number(scaling.initial, kTiny, kHuge), kSetting, "Where it starts"},
      {"--min-loss-scale", number(scaling.least, kTiny, kHuge), kSetting, "How low it may go"},
      {"--loss-scale-window", number(scaling.window, 1, kMostSteps), kSetting,
       "Clean steps after which it doubles"},
      {"--hysteresis", number(scaling.hysteresis, 1, kMostSteps), kSetting,
       "Overflows after which it halves"},
      {"--fp8-format", choice(options.fp8, {"none", "e4m3"}), kSetting,
       "Round the operands of the layers' linear maps to FP8"},
      {"--fp8-recipe", only("blockwise"), kFree, "How they are scaled"},
      {"--exp-avg-dtype", choice(options.first_moments, {"fp32", "bf16"}), kIdentity,
       "Of the first moments"},
      {"--exp-avg-sq-dtype", choice(options.second_moments, {"fp32", "bf16"}), kIdentity,
       "Of the second moments; the same"},
      {"--main-params-dtype", only("fp32"), kFree, "Of the master weights"},
      {"--main-grads-dtype", only("fp32"), kFree, "Of the gradients"},
  };
}

std::vector<Flag> layout_flags(TrainOptions& options) {
  ParallelLayout& layout = options.layout;
  return {
      {"--tensor-model-parallel-size", number(layout.tensor, 1, kDeepest), kFree,
       "Ranks that share each matrix"},
      {"--pipeline-model-parallel-size", number(layout.pipeline, 1, kDeepest), kFree,
       "Ranks that share the layers"},
      {"--context-parallel-size", number(layout.context, 1, kDeepest), kFree,
       "Ranks that share each sample"},
      {"--expert-model-parallel-size", number(layout.expert, 1, kDeepest), kFree,
       "Ranks that share a layer's experts", "--moe-expert-parallel-size"},
      {"--num-virtual-stages-per-pipeline-rank", number(layout.legs, 1, kDeepest), kFree,
       "Runs of layers on each rank, for an interleaved schedule"},
      {"--num-layers-per-virtual-pipeline-stage", number(options.layers_in_leg, 1, kDeepest), kFree,
       "The same, by their length"},
      {"--decoder-first-pipeline-num-layers", number(layout.first_layers, 1, kDeepest), kFree,
       "Layers on a pipeline's first rank"},
      {"--decoder-last-pipeline-num-layers", number(layout.last_layers, 1, kDeepest), kFree,
       "Layers on its last"},
      {"--num-optimizer-replicas", number(layout.replicas, 1, kWidest), kFree,
       "Live copies of the sharded optimizer state, which then needs no replicas"},
      {"--overlap-grad-reduce", toggle(options.overlap_gradients), kFree,
       "Reduce gradients during the backward pass; always so on GPUs"},
      {"--overlap-param-gather", toggle(options.overlap_weights), kFree,
       "Gather weights during the forward pass; always so on GPUs"},
      {"--recompute-granularity", choice(options.recompute, {"none", "selective", "full"}), kFree,
       "With full, keep only each layer's input for the backward pass"},
      {"--recompute-method", choice(options.recompute_method, {"uniform", "block"}), kFree,
       "With block, do so only for the first layers of each stage"},
      {"--recompute-num-layers", number(options.recompute_layers, 1, kDeepest), kFree,
       "How many they are"},
  };
}

std::vector<Flag> data_flags(data::Sources& data) {
  return {
      {"--data-path", list(data.paths), kFree,
       "A .bin/.idx prefix, a token file or a text file; or several, each after its weight"},
      {"--mock-data", toggle(data.mock), kFree, "Train on random tokens"},
      {"--split", word(data.split), kFree, "Shares of training, validation and test: 98,2,0"},
      {"--tokenizer-type", word(data.tokenizer_type), kFree, "Megatron's name for the tokenizer"},
      {"--vocab-file", word(data.vocab_file), kFree, "GPT-2's vocabulary, for its size"},
      {"--merge-file", word(data.merge_file), kFree, "GPT-2's merges"},
      {"--tokenizer-model", word(data.tokenizer_model), kFree,
       "A SentencePiece model, for its size", "--tokenizer-path"},
  };
}

}  // namespace

std::vector<Flag> flags_of(Architecture& shape) {
  std::vector<Flag> flags;
  append(flags, "Model", shape_flags(shape));
  append(flags, "Model", part_flags(shape));
  append(flags, "Experts", expert_flags(shape));
  return flags;
}

std::vector<Flag> flags_of(TrainOptions& options) {
  std::vector<Flag> flags;
  append(flags, "Training", run_flags(options));
  append(flags, "Data", data_flags(options.data));
  append(flags, "Model", flags_of(options.architecture));
  append(flags, "Optimizer", rate_flags(options.lr));
  append(flags, "Optimizer", optimizer_flags(options));
  append(flags, "Precision", precision_flags(options));
  append(flags, "Parallelism", layout_flags(options));
  return flags;
}

std::vector<Shorthand> shorthands() {
  return {
      {"--swiglu", {{"--activation", "swiglu"}}, "--activation swiglu"},
      {"--use-rotary-position-embeddings",
       {{"--position-embedding-type", "rope"}},
       "--position-embedding-type rope"},
      {"--disable-bias-linear", {{"--add-bias-linear", "false"}}, "No biases in linear maps"},
      {"--untie-embeddings-and-output-weights",
       {{"--tie-embeddings", "false"}},
       "Give the head weights of its own"},
      {"--recompute-activations",
       {{"--recompute-granularity", "selective"}},
       "Recompute attention's scores, which is always done"},
      {"--sequence-parallel", {}, "Split norms and dropout by token, which is always done"},
      {"--enable-comm-overlap",
       {{"--overlap-grad-reduce", "true"}, {"--overlap-param-gather", "true"}},
       "Both kinds of overlap"},
  };
}

}  // namespace backstay::train
