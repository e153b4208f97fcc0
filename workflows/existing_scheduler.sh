#!/usr/bin/env bash
# A sweep on a Dask scheduler that is already running.
#
#   workflows/existing_scheduler.sh tcp://host:8786 study.yaml store=/shared/out.zarr
#
# The scheduler and workers need this lampost and this Python version, but not your model's file. The workers
# must see the store: a shared file system, or s3://.
set -eu
address=${1:?usage: existing_scheduler.sh ADDRESS STUDY [key=value ...]}
shift
exec lampost run "$@" cluster=address "cluster.address=$address"
