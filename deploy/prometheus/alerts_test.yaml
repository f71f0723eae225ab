# promtool test rules deploy/prometheus/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy service raises nothing
    interval: 1m
    input_series:
      - {series: 'runnel_store_up{instance="w"}', values: 1x40}
      - {series: 'runnel_history_up{instance="w"}', values: 1x40}
      - {series: 'runnel_worker_max_runs{instance="w"}', values: 1000x40}
      - {series: 'runnel_store_memory_used_bytes{instance="w"}', values: 900x40}
      - {series: 'runnel_store_memory_limit_bytes{instance="w"}', values: 0x40}
      - {series: 'runnel_queue_oldest_wait_seconds{priority="batch"}', values: 900x40}
      - {series: 'runnel_mcp_server_up{instance="w",server="desk"}', values: 1x40}
      - {series: 'runnel_takeovers_total', values: 0x40}
      - {series: 'runnel_runs_finished_total{gen_ai_agent_name="a",state="succeeded"}', values: 0+100x40}
      - {series: 'runnel_runs_finished_total{gen_ai_agent_name="a",state="failed"}', values: 0+1x40}
      - {series: 'gen_ai_client_operation_duration_seconds_count{gen_ai_provider_name="p"}', values: 0+100x40}
      - {series: 'gen_ai_client_operation_duration_seconds_count{gen_ai_provider_name="p",error_type="cancelled"}', values: 0+100x40}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'runnel_store_up{instance="a"}', values: 1x40}
      - {series: 'runnel_store_up{instance="b"}', values: 0x40}
      - {series: 'runnel_history_up{instance="a"}', values: 0x40}
      - {series: 'runnel_store_memory_used_bytes{instance="a"}', values: 800x40}
      - {series: 'runnel_store_memory_limit_bytes{instance="a"}', values: 1000x40}
      - {series: 'runnel_queue_oldest_wait_seconds{priority="interactive"}', values: 60x40}
      - {series: 'runnel_mcp_server_up{instance="w",server="desk"}', values: 0x40}
      - {series: 'runnel_takeovers_total', values: 0x20 3x20}
      - {series: 'runnel_runs_finished_total{gen_ai_agent_name="a",state="succeeded"}', values: 0+10x40}
      - {series: 'runnel_runs_finished_total{gen_ai_agent_name="a",state="failed"}', values: 0+5x40}
      - {series: 'gen_ai_client_operation_duration_seconds_count{gen_ai_provider_name="p"}', values: 0+10x40}
      - {series: 'gen_ai_client_operation_duration_seconds_count{gen_ai_provider_name="p",error_type="429"}', values: 0+10x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="RunnelStoreUnreachable"}', value: 1}
          - {labels: '{alertname="RunnelHistoryDown"}', value: 1}
          - {labels: '{alertname="RunnelStoreFilling"}', value: 1}
          - {labels: '{alertname="RunnelStoreFull"}', value: 1}
          - {labels: '{alertname="RunnelNoWorkers"}', value: 1}
          - {labels: '{alertname="RunnelRunsWaitLong"}', value: 1}
          - {labels: '{alertname="RunnelRunsFailing"}', value: 1}
          - {labels: '{alertname="RunnelModelErrors"}', value: 1}
          - {labels: '{alertname="RunnelMCPServerDown"}', value: 1}
          - {labels: '{alertname="RunnelWorkerLost"}', value: 1}

  - name: silence raises an alert
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="RunnelAbsent"}', value: 1}
