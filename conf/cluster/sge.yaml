# Jobs on a Grid Engine queue.
defaults:
  - _queue
  - _self_
kind: sge
