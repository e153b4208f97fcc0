# Jobs on a PBS Professional or OpenPBS queue.
defaults:
  - _queue
  - _self_
kind: pbs
