#!/usr/bin/env bash
# GPT-3's sizes with 16 experts behind one router, on a blend, for a budget of tokens. Run it on
# each node, by hand or under srun; run it again, on any number of nodes, to resume.
#     ./gpt3-experts.sh --data-path 0.7 web_text_document 0.3 books_text_document
set -euo pipefail

exec backstay train --job-name "experts-${SIZE:=1.3B}" --model "$SIZE" \
  --num-experts 16 --static-gate --micro-batch-size 8 \
  --nnodes "${NODES:-2}" --nproc-per-node "${GPUS:-4}" \
  --train-tokens 1000000000000 --lr-warmup-tokens 375000000 --lr-decay-style cosine \
  --persistent-ckpt-dir "${SHARED_DIR:-checkpoints}" --max-runtime 50h "$@"
