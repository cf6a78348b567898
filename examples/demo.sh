#!/usr/bin/env bash
# Trains a small Llama on this repository's text twice: in peace, and while a rank is killed and a
# node is lost. Then it compares the two results.
set -euo pipefail

repository=$(realpath "$(dirname "$0")/..")
backstay=$(realpath "${1:-$repository/build/bin/backstay}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cat "$repository"/README.md "$repository"/docs/*.md "$repository"/{ckpt,runtime/*}/*.h >text.txt

train() {
  "$backstay" train --model tiny --data-path text.txt --max-steps 120 --simulate-nodes 2 \
    --log-interval 20 "$@"
}

printf '\n== An undisturbed run\n'
train --job-name calm

printf '\n== The same run, with a rank killed at step 40 and a node lost at step 85\n'
train --job-name stormy --replica-interval 10 \
  --inject rank_killed@step=40,rank=1 --inject node_lost@step=85,node=1

printf '\n== Digests of the weights and the optimizer state\n'
calm=$("$backstay" ckpt digest runs/calm)
stormy=$("$backstay" ckpt digest runs/stormy)
printf 'undisturbed  %s\nwith faults  %s\n' "$calm" "$stormy"
if [[ $calm != "$stormy" ]]; then
  echo 'They differ.' >&2
  exit 1
fi
echo 'They are equal, bit for bit.'
