# Values for the prometheus-adapter Helm chart: the metrics that the workers' autoscaler reads.
# They expect Prometheus to label each series with its namespace and pod.
rules:
  external:
    # Every process reports the depth of the whole queue, so it is not summed over them.
    - seriesQuery: runnel_queue_depth{namespace!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
      metricsQuery: sum(max by (priority) (<<.Series>>{<<.LabelMatchers>>}))
  custom:
    - seriesQuery: runnel_worker_runs{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[2m]))
