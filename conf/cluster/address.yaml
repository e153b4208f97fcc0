# A Dask scheduler that is already running: over SSH, on Kubernetes or behind a gateway.
kind: address
address: null         # tcp://host:8786 or tls://host:8786
scheduler_file: null  # in place of address
tls_ca_file: null
tls_cert: null
tls_key: null
timeout: 600          # seconds without any worker before the run stops
