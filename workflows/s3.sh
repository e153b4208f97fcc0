#!/usr/bin/env bash
# A sweep into S3, verified afterwards.
#
#   workflows/s3.sh s3://bucket/sweeps/out.zarr study.yaml
#
# The driver and each worker read AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION from their own
# environment, and AWS_ENDPOINT_URL for a server other than Amazon's.
set -eu
store=${1:?usage: s3.sh s3://BUCKET/PREFIX STUDY [key=value ...]}
shift
lampost run "$@" "store=$store"
lampost verify "$store"
