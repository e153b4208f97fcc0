# Worker processes on this machine.
kind: local
workers: null    # as many as the cores and GPUs allow
threads: 1       # cores for one worker
gpus: null       # GPUs for one worker, which sees no others
memory: null     # a worker's limit, such as 4GB
dashboard: null  # a port on loopback, or host:port
timeout: 120     # seconds without any worker before the run stops
