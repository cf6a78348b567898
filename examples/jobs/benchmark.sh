#!/usr/bin/env bash
# What checkpoints and faults cost a Llama on mock data: a quarter of an hour, with a rank killed or
# frozen every two minutes. Run it on each node. Further arguments override these flags.
set -euo pipefail

exec backstay train --job-name "benchmark-${MODEL:=8B}" --model "$MODEL" --mock-data \
  --nnodes "${NODES:-2}" --nproc-per-node "${GPUS:-8}" \
  --num-optimizer-replicas 2 --enable-comm-overlap \
  --local-ckpt-dir "${LOCAL_DIR:-/tmp/backstay}" --local-ckpt-interval 20 \
  --persistent-ckpt-dir "${SHARED_DIR:-checkpoints}" --persistent-ckpt-interval 100 \
  --inject random@every=120 --max-runtime 900 --max-steps 1000000 --enable-tensorboard "$@"
