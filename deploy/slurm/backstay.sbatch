#!/bin/bash
# sbatch [sbatch flags] backstay.sbatch train|run [job flags] ...
#
# Runs a job on all but SPARES of the allocation's nodes, and requeues it for as long as it stops
# with its state saved. Submit it from a folder that the nodes share.
#
#SBATCH --job-name=backstay
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=4:00:00
#SBATCH --no-kill
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

backstay=${BACKSTAY:-backstay}
# A job of one node can't have a spare.
spares=${SPARES:-$((SLURM_JOB_NUM_NODES > 2 ? 1 : 0))}
most_requeues=${MOST_REQUEUES:-100}

nodes=$((SLURM_JOB_NUM_NODES - spares))
if (($# == 0 || nodes < (spares > 0 ? 2 : 1))); then
  echo "backstay.sbatch: give a command, train or run, and two more nodes than SPARES" >&2
  exit 2
fi

about_job() { SLURM_TIME_FORMAT=%s squeue --noheader --job "$SLURM_JOB_ID" --format "$1"; }
# Slurm sets this itself from 23.02 on.
export SLURM_JOB_END_TIME=${SLURM_JOB_END_TIME:-$(about_job %e)}

# srun reports its worst task, which may be a node that the job has outlived. So each task leaves
# its status here, and the last to end speaks for the job.
statuses=$(mktemp --directory "$PWD/.backstay-$SLURM_JOB_ID-XXXXXX") || exit 2
trap 'rm -rf "$statuses"' EXIT
# shellcheck disable=SC2016
task='trap : TERM USR1 INT HUP
"$@"
status=$?
case $status in 0) : >"$0/finished" ;; 1 | 2 | 75) echo $status >"$0/last" ;; esac
exit $status'

# Slurm signals the tasks itself. This shell has only to outlast their save.
trap : TERM USR1
srun --no-kill --kill-on-bad-exit=0 --wait=0 --cpu-bind=none bash -c "$task" "$statuses" \
  "$backstay" "$1" --nnodes "$nodes" --rdzv-id "$SLURM_JOB_ID" "${@:2}"
status=$?
if [[ -e $statuses/finished ]]; then
  status=0
elif [[ -s $statuses/last ]]; then
  status=$(<"$statuses/last")
fi

# After scancel, the job is no longer running.
if ((status == 75 && ${SLURM_RESTART_COUNT:-0} < most_requeues)) &&
  [[ $(about_job '%T %r') =~ ^RUNNING|TimeLimit$ ]]; then
  echo "backstay.sbatch: the job's state is saved, so it goes back in the queue"
  rm -rf "$statuses"
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
