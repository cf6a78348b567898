# For `promtool test rules`. Each alert fires when it should, and none does for a healthy job.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy job fails over to another node, and then finishes
    interval: 1m
    input_series:
      - series: 'backstay_step{job_name="j",instance="a"}'
        values: 0+1x20 stale
      - series: 'backstay_step{job_name="j",instance="b"}'
        values: _x21 21+1x19 stale
      - series: 'backstay_state{job_name="j",instance="b",state="saving"}'
        values: _x21 0x18 1 stale
      - series: 'backstay_progress_timestamp_seconds{job_name="j",instance="a"}'
        values: 0+60x20 stale
      - series: 'backstay_progress_timestamp_seconds{job_name="j",instance="b"}'
        values: _x21 1260+60x19 stale
      - series: 'backstay_nodes_missing{job_name="j",instance="b"}'
        values: _x21 1 0x18 stale
      - series: 'backstay_spares{job_name="j",instance="b"}'
        values: _x21 0x19 stale
      - series: 'backstay_recovery_seconds_total{job_name="j",instance="b"}'
        values: _x21 0 9x18 stale
      - series: 'backstay_at_risk_seconds{job_name="j",instance="b",fault="all_lost"}'
        values: _x21 0+100x19 stale
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[90m])', eval_time: 90m, exp_samples: []}

  - name: a job in every kind of trouble
    interval: 1m
    input_series:
      - series: 'backstay_step{job_name="gone"}'
        values: 0+1x30 stale
      - series: 'backstay_progress_timestamp_seconds{job_name="j"}'
        values: 0x40
      - series: 'backstay_nodes_missing{job_name="j"}'
        values: 0x30 2x9
      - series: 'backstay_spares{job_name="j"}'
        values: 1x20 0x19
      - series: 'backstay_recovery_seconds_total{job_name="j"}'
        values: 0x9 5x9 9x9 14x10
      - series: 'backstay_at_risk_seconds{job_name="j",fault="node_lost"}'
        values: 0+60x40
      - series: 'backstay_faults_total{job_name="j",kind="rank_slow"}'
        values: 0x30 1x9
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="BackstayJobVanished"}', value: 1}
          - {labels: '{alertname="BackstayNoProgress"}', value: 1}
          - {labels: '{alertname="BackstayNodesMissing"}', value: 1}
          - {labels: '{alertname="BackstaySparesUsedUp"}', value: 1}
          - {labels: '{alertname="BackstayFrequentFaults"}', value: 1}
          - {labels: '{alertname="BackstayWorkAtRisk"}', value: 1}
          - {labels: '{alertname="BackstaySlowRank"}', value: 1}
