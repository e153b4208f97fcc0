#!/usr/bin/env bash
# A sweep whose driver is itself a Slurm job, and carries on past its walltime.
#
#   sbatch workflows/slurm_driver.sh study.yaml cluster=slurm cluster.workers=64
#
# Shortly before the walltime Slurm sends USR1. The sweep stops, and this job goes back into the queue to
# resume it. `scancel` ends it for good. Options such as --time or --partition go before the script's name.
#SBATCH --job-name=lampost-driver
#SBATCH --time=04:00:00
#SBATCH --mem=4G
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

lampost run "$@" &
driver=$!
trap 'out_of_time=1; kill -TERM "$driver"' USR1
wait "$driver"
status=$?

if [ -n "${out_of_time:-}" ]; then
  wait "$driver" # the first wait was cut short by the signal
  status=$?
  if [ "$status" -gt 128 ]; then exec scontrol requeue "$SLURM_JOB_ID"; fi
fi
exit "$status"
