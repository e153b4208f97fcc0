# The settings that all batch queues share.
workers: 4        # processes in all, of one core each
cores: 1          # workers in one job
memory: 2GB       # for one worker
walltime: "01:00:00"
queue: null
account: null
directives: []    # more lines for the job's header, such as --qos=long
modules: []       # environment modules to load
interface: null   # the network interface that reaches the nodes, such as ib0
tls: true
logs: null        # a folder that the nodes can see; default: lampost-logs
dashboard: null   # a port on loopback, or host:port
timeout: 43200    # seconds without any worker before the run stops
