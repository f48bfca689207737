rule_files: [../../../examples/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'nodetune_pressure_worst_ratio{class="shared",resource="cpu"}', values: 0.3x90}
      - {series: 'nodetune_pressure_worst_ratio{class="shared",resource="io"}', values: 0.1x90}
      - {series: 'nodetune_pressure_worst_ratio{class="reclaimed",resource="cpu"}', values: 1x90}
      - {series: 'nodetune_pods{class="reclaimed"}', values: 2x90}
      - series: nodetune_pressure_stalled_seconds_total{class="reclaimed",resource="cpu"}
        values: 0+118x90
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 85m
        exp_samples:
          - {labels: '{alertname="NodetuneServiceWaitsForCpu"}', value: 1}
          - {labels: '{alertname="NodetuneBatchStarves"}', value: 1}
