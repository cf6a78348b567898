#include "runtime/cli/foreign_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "base/error.h"

namespace backstay::cli {
namespace {

struct Group {
  std::string_view reason;
  // --switch, --with-one-value=, --with-many=* or --with=this|that.
  const char* flags;
};

constexpr Group kUnneeded[] = {
    {"checkpoints are always asynchronous, sharded and free of any layout",
     "--enable-async-ckpt --enable-optimized-async-ckpt --enable-dist-ckpt --async-save "
     "--use-dist-ckpt --ckpt-format= --dist-ckpt-format= --auto-detect-ckpt-format "
     "--ckpt-threads-per-rank= --ckpt-fully-parallel-save --no-ckpt-fully-parallel-save "
     "--ckpt-fully-parallel-load --ckpt-assume-constant-structure --dist-ckpt-strictness= "
     "--use-persistent-ckpt-worker"},
    {"agents always replicate, and restore a missing shard from a peer",
     "--enable-ckpt-load-replication --enable-high-scale-ckpt"},
    {"faults are always detected and recovered from, and a signal always saves",
     "--enable-fault-tolerance --enable-ft-package --calc-ft-timeouts --exit-signal-handler "
     "--distributed-timeout-minutes= --auto-resume= --log-straggler "
     "--no-check-for-nan-in-loss-and-grad"},
    {"a resumed job always takes its schedule from its flags, and its random numbers from its step",
     "--override-opt-param-scheduler --no-load-rng --no-save-rng"},
    {"always so here",
     "--use-distributed-optimizer --accumulate-allreduce-grads-in-fp32 --attention-softmax-in-fp32 "
     "--deterministic-mode --use-cpu-initialization --openai-gelu --no-position-embedding"},
    {"the types of the moments apply without it", "--use-precision-aware-optimizer"},
    {"the event log in the job's folder is always written, with each step's loss and time",
     "--log-to-remote-storage --log-throughput --log-progress --log-params-norm "
     "--log-num-zeros-in-grad --log-timers-to-tensorboard --log-memory-to-tensorboard "
     "--log-validation-ppl-to-tensorboard --log-world-size-to-tensorboard "
     "--log-batch-size-to-tensorboard --tensorboard-log-interval= --tensorboard-queue-size= "
     "--timing-log-level= --timing-log-option= --logging-level= --moe-per-layer-logging "
     "--no-one-logger"},
    {"nothing is sent to Weights & Biases; --enable-tensorboard writes files for `wandb sync`",
     "--wandb-project= --wandb-exp-name= --wandb-save-dir= --wandb-entity="},
    {"there is no garbage collector",
     "--enable-gc --manual-gc --manual-gc-interval= --no-manual-gc-eval "
     "--empty-unused-memory-level="},
    {"the device decides how ranks communicate",
     "--DDP-impl= --distributed-backend= --ddp-bucket-size= --ddp-num-buckets= "
     "--ddp-average-in-collective --tp-comm-overlap --tp-comm-overlap-cfg= "
     "--no-async-tensor-model-parallel-allreduce --no-overlap-p2p-communication "
     "--no-scatter-gather-tensors-in-pipeline --no-contiguous-buffers-in-local-ddp "
     "--overlap-param-gather-with-optimizer-step --cp-comm-type=* --use-sharp --use-nccl-ub "
     "--nccl-communicator-config-path= --disable-gloo-process-groups --moe-enable-deepep "
     "--moe-token-dispatcher-type="},
    {"it only reorders or repacks another stack's work",
     "--delay-wgrad-compute --overlap-moe-expert-parallel-comm --overlap-cpu-optimizer-d2h-h2d "
     "--fp8-param-gather --moe-router-padding-for-fp8 --use-torch-optimizer-for-cpu-offload "
     "--distribute-saved-activations --moe-pad-expert-input-to-capacity "
     "--expert-tensor-parallel-size= --recompute-modules=*"},
    {"it only chooses among another stack's kernels",
     "--transformer-impl= --use-mcore-models --use-legacy-models --use-flash-attn "
     "--use-flash-attn-v2 --attention-backend= --no-masked-softmax-fusion --no-bias-gelu-fusion "
     "--no-bias-swiglu-fusion --no-bias-dropout-fusion --no-rope-fusion --no-persist-layer-norm "
     "--no-gradient-accumulation-fusion --cross-entropy-loss-fusion --cross-entropy-fusion-impl= "
     "--apply-query-key-layer-scaling --no-query-key-layer-scaling --moe-grouped-gemm "
     "--moe-permute-fusion --moe-router-fusion --moe-router-dtype= --enable-experimental "
     "--enable-cuda-graph --external-cuda-graph --cuda-graph-scope=* --te-rng-tracker "
     "--calculate-per-token-loss"},
    {"data files are known by their content, and are mapped with no workers and no cache",
     "--data-impl= --num-workers= --data-cache-path= --no-mmap-bin-files --mmap-warmup "
     "--num-dataset-builder-threads= --no-create-attention-mask-in-dataloader"},
    {"it is for the scheduler or the launcher, and each node runs this command once",
     "--slurm --dgx-node --local-rank= --rdzv-backend="},
    {"Backstay has only this",
     "--optimizer=adam|adamw --dataloader-type=single --rotary-percent=1|1.0 "
     "--moe-router-score-function=softmax --moe-router-load-balancing-type=aux_loss "
     "--weight-decay-incr-style=constant --optimizer-offload-fraction=1|1.0"},
};

constexpr Group kRefused[] = {
    {"the batch size is constant", "--rampup-batch-size --decrease-batch-size-if-needed"},
    {"all weights share one rate and one decay, under AdamW",
     "--decoupled-lr --decoupled-min-lr --start-weight-decay --end-weight-decay --sgd-momentum"},
    {"attention is causal over the whole sample, and every token counts in the loss",
     "--reset-position-ids --reset-attention-mask --eod-mask-loss --window-size --sft"},
    {"the model has no such part",
     "--multi-latent-attention --q-lora-rank --kv-lora-rank --qk-head-dim --qk-pos-emb-head-dim "
     "--v-head-dim --qk-layernorm --qk-l2-norm --add-qkv-bias --squared-relu --quick-geglu "
     "--apply-residual-connection-post-layernorm --fp32-residual-connection --mtp-num-layers "
     "--mtp-loss-scaling-factor --hybrid-override-pattern --spec --encoder-num-layers "
     "--decoder-num-layers --init-method-xavier-uniform --embedding-init-method-std"},
    {"positions are learned, or rotary with or without Llama 3.1's scaling",
     "--rotary-interleaved --rotary-seq-len-interpolation-factor --rotary-scaling-factor "
     "--rope-type --mscale --mscale-all-dim --no-rope-freq --use-alibi-position-embeddings"},
    {"routers take the top k of a softmax, with one auxiliary loss and no shared expert",
     "--moe-shared-expert-intermediate-size --moe-shared-expert-overlap --moe-z-loss-coeff "
     "--moe-input-jitter-eps --moe-router-num-groups --moe-router-group-topk "
     "--moe-router-topk-scaling-factor --moe-router-enable-expert-bias "
     "--moe-router-bias-update-rate --moe-router-force-load-balancing --moe-token-drop-policy "
     "--moe-use-upcycling"},
    {"give the data with --data-path and --split",
     "--train-data-path --valid-data-path --test-data-path --data-args-path "
     "--per-split-data-args-path --fim-data"},
    {"give the stages' sizes with --decoder-first-pipeline-num-layers and "
     "--decoder-last-pipeline-num-layers",
     "--pipeline-model-parallel-layout --account-for-embedding-in-pipeline-split "
     "--account-for-loss-in-pipeline-split"},
    {"a checkpoint always has the optimizer's state, and the schedule always comes from the flags",
     "--no-save-optim --use-checkpoint-opt-param-scheduler"},
    {"give --recompute-granularity full", "--checkpoint-activations"},
    {"bound a run with --max-steps or --exit-duration-in-mins", "--exit-interval --skip-train"},
};

ForeignFlag parse_flag(const std::string& word, std::string_view reason, bool refused) {
  const std::size_t equals = word.find('=');
  ForeignFlag flag{.name = word.substr(0, equals), .refused = refused, .reason = reason};
  if (word.ends_with("=*")) {
    flag.takes = ForeignFlag::Takes::many;
  } else if (equals != word.npos) {
    flag.takes = ForeignFlag::Takes::one;
    std::istringstream values(word.substr(equals + 1));
    for (std::string value; std::getline(values, value, '|');) {
      flag.only.push_back(value);
    }
  }
  return flag;
}

std::vector<ForeignFlag> parse_table() {
  std::vector<ForeignFlag> flags;
  const auto add = [&](const auto& groups, bool refused) {
    for (const Group& group : groups) {
      std::istringstream words(group.flags);
      for (std::string word; words >> word;) {
        flags.push_back(parse_flag(word, group.reason, refused));
      }
    }
  };
  add(kUnneeded, false);
  add(kRefused, true);
  return flags;
}

}  // namespace

void ForeignFlag::check(const std::vector<std::string>& values) const {
  if (refused) {
    throw InputError("{} is not supported: {}", name, reason);
  }
  if (takes == Takes::one && values.empty()) {
    throw InputError("{} needs a value", name);
  }
  if (!only.empty() && std::ranges::find(only, values.front()) == only.end()) {
    throw InputError("{} {} is not supported: Backstay has only {}", name, values.front(), only[0]);
  }
}

const std::vector<ForeignFlag>& foreign_flags() {
  static const std::vector<ForeignFlag> flags = parse_table();
  return flags;
}

const ForeignFlag* find_foreign_flag(std::string_view name) {
  const auto found = std::ranges::find(foreign_flags(), name, &ForeignFlag::name);
  return found == foreign_flags().end() ? nullptr : &*found;
}

std::string describe_foreign_flags() {
  std::string text;
  std::string_view reason;
  for (const ForeignFlag& flag : foreign_flags()) {
    if (flag.reason != reason) {
      reason = flag.reason;
      text += fmt::format("{}{}: {}\n", text.empty() ? "" : "\n",
                          flag.refused ? "Refused" : "Unneeded", reason);
    }
    const std::string value = flag.only.empty() ? "VALUE" : flag.only.front();
    text += fmt::format("  {}{}\n", flag.name,
                        flag.takes == ForeignFlag::Takes::nothing ? "" : " " + value);
  }
  return text;
}

}  // namespace backstay::cli
