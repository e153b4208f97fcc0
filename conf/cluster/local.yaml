# Worker processes on this machine.
kind: local
workers: null    # one a core
memory: null     # a worker's limit, such as 4GB
dashboard: null  # a port on loopback, or host:port
timeout: 120     # seconds without any worker before the run stops
