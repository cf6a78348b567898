# A Mixtral-sized mixture of experts in FP8, on 32 GPUs. See what it would need, and then run it:
#     DATA=corpus_text_document backstay train --config experts-fp8.yaml --dry-run
ENV_VARS:
  NCCL_DEBUG: WARN

MODEL_ARGS:
  --nnodes: ${NODES:-4}
  --nproc-per-node: 8
  --pipeline-model-parallel-size: 4
  --num-layers-per-virtual-pipeline-stage: 2
  --expert-model-parallel-size: 8
  --overlap-grad-reduce: true
  --overlap-param-gather: true
  --optimizer-cpu-offload: ${OFFLOAD:-false}

  --num-layers: 32
  --hidden-size: 4096
  --ffn-hidden-size: 14336
  --num-attention-heads: 32
  --num-query-groups: 8
  --vocab-size: 32000
  --rotary-base: 1000000
  --num-experts: 8
  --moe-router-topk: 2
  --moe-aux-loss-coeff: 0.01

  --fp8-format: e4m3
  --exp-avg-dtype: bf16
  --exp-avg-sq-dtype: bf16

  --data-path: ${DATA}
  --seq-length: 4096
  --micro-batch-size: 1
  --global-batch-size: 256
  --train-iters: 100000
  --lr: 1.2e-4
  --lr-warmup-iters: 1000
  --lr-decay-style: cosine
  --save: ${SAVE:-checkpoints/experts-fp8}
