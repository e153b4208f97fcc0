#!/usr/bin/env bash
# A sweep into S3, verified afterwards.
#
#   workflows/s3.sh s3://bucket/sweeps/out.zarr study.yaml
#
# The driver and each worker find their own credentials: see docs/clusters.md.
set -eu
store=${1:?usage: s3.sh s3://BUCKET/PREFIX STUDY [key=value ...]}
shift
lampost run "$@" "store=$store"
lampost verify "$store"
