# Jobs on an LSF queue.
defaults:
  - _queue
  - _self_
kind: lsf
