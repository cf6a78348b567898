#!/usr/bin/env bash
# Submits a 7B GPT in fp16 to Slurm, with each matrix on four GPUs and the layers in two stages. It
# is requeued until it is done.
#     ./gpt-slurm.sh --data-path /shared/corpus_text_document
set -euo pipefail

exec sbatch --nodes=2 --gpus-per-node=8 "$(dirname "$0")/../../deploy/slurm/backstay.sbatch" \
  train --job-name gpt --nproc-per-node 8 \
  --tensor-model-parallel-size 4 --pipeline-model-parallel-size 2 \
  --model 6.7B --num-layers 36 --init-method-std 0.006 --fp16 \
  --micro-batch-size 1 --global-batch-size 288 \
  --train-samples 140000000 --lr-warmup-samples 180000 --lr-decay-samples 120000000 \
  --lr 6e-5 --min-lr 6e-6 --lr-decay-style cosine \
  --split 98,2,0 --eval-interval 1000 --eval-iters 40 \
  --save checkpoints/gpt --save-interval 2000 --keep 3 "$@"
