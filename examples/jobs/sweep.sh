#!/usr/bin/env bash
# Which of the layouts in sweep/ is fastest on this machine, at each depth.
set -euo pipefail

for layers in ${DEPTHS:-8 32 128}; do
  backstay sweep "$(dirname "$0")/sweep" --nproc-per-node 4 --num-layers "$layers" \
    --csv "sweep-$layers-layers.csv" "$@"
done
