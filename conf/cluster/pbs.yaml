# Jobs on a PBS or Torque queue.
defaults:
  - _queue
  - _self_
kind: pbs
