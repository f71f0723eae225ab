# These rules assume that the Prometheus scrapes one Runnel deployment. Every process reports the same
# gauges of the store, so the rules take their max() and not their sum.
groups:
  - name: runnel
    rules:
      - alert: RunnelAbsent
        expr: absent(runnel_store_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Runnel process is being scraped.
      - alert: RunnelStoreUnreachable
        expr: runnel_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis, so its calls fail and its runs pause."
      - alert: RunnelHistoryDown
        expr: runnel_history_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use the history. Older runs cannot be read, and Redis is filling."
      - alert: RunnelStoreFilling
        expr: max(runnel_store_memory_used_bytes) / max(runnel_store_memory_limit_bytes > 0) > 0.65
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Redis is over 65% of maxmemory. At 80% new runs are refused.
      - alert: RunnelStoreFull
        expr: max(runnel_store_memory_used_bytes) / max(runnel_store_memory_limit_bytes > 0) > 0.79
        labels: {severity: critical}
        annotations:
          summary: New runs are being refused. Raise maxmemory, set store.retention or delete runs.
      - alert: RunnelNoWorkers
        expr: absent(runnel_worker_max_runs) and on () (runnel_store_up == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is being scraped. Without one, runs are accepted and never start.
      - alert: RunnelRunsWaitLong
        expr: max(runnel_queue_oldest_wait_seconds{priority="interactive"}) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Runs wait over 30 s to start. The workers are full, or a tenant is at max_running.
      - alert: RunnelRunsFailing
        expr: |
          sum by (gen_ai_agent_name) (rate(runnel_runs_finished_total{state="failed"}[10m]))
            / sum by (gen_ai_agent_name) (rate(runnel_runs_finished_total[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 10% of the runs of {{ $labels.gen_ai_agent_name }} fail."
      - alert: RunnelModelErrors
        expr: |
          sum by (gen_ai_provider_name) (rate(gen_ai_client_operation_duration_seconds_count{error_type!~"|cancelled"}[10m]))
            / sum by (gen_ai_provider_name) (rate(gen_ai_client_operation_duration_seconds_count[10m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 20% of the calls to {{ $labels.gen_ai_provider_name }} fail."
      - alert: RunnelMCPServerDown
        expr: runnel_mcp_server_up == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot connect to the MCP server {{ $labels.server }}."
      - alert: RunnelWorkerLost
        expr: sum(increase(runnel_takeovers_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Runs were taken over from a worker that died or froze.
