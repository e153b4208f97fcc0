# Jobs on a Slurm queue.
defaults:
  - _queue
  - _self_
kind: slurm
