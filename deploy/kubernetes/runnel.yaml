agents:
  assistant:
    model: openai/gpt-6-luna
    instructions: Answer briefly.

# The autoscaler's target in worker.yaml is 70% of this.
worker:
  max_runs: 1000
  drain_timeout: 25s

# The Service's names in the namespace "default". Add your own namespace's, and your ingress's.
http:
  allowed_hosts: [runnel, runnel.default, runnel.default.svc, runnel.default.svc.cluster.local]

# Nobody gets in until `runnel keys create` adds a key here.
auth:
  api_keys: []
