# Alerts for jobs that run with --metrics-port. Only the coordinator serves metrics, and it moves to
# another node after a failover, so every rule takes the job as a whole.
groups:
  - name: backstay
    rules:
      - alert: BackstayJobVanished
        # It also fires for a job that ends in order, if its last save is too quick for a scrape.
        expr: |
          max by (job_name) (last_over_time(backstay_step[30m]))
          unless on (job_name) backstay_step
          unless on (job_name)
            max_over_time(backstay_state{state=~"saving|stopping"}[30m]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} has had no coordinator since step {{ $value }}"
          description: See `backstay status`, and whether the scheduler has requeued it.

      - alert: BackstayNoProgress
        expr: time() - max by (job_name) (backstay_progress_timestamp_seconds) > 1800
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job_name }} has made no step for {{ $value | humanizeDuration }}"
          description: "`backstay status` shows what each rank is doing."

      - alert: BackstayNodesMissing
        expr: max by (job_name) (backstay_nodes_missing) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job_name }} waits for {{ $value }} more nodes"
          description: Start the job's command on another node, before --join-timeout is up.

      - alert: BackstaySparesUsedUp
        expr: |
          max by (job_name) (backstay_spares) == 0
          and max by (job_name) (max_over_time(backstay_spares[1d])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} has used its last spare"
          description: The next lost node will hold the job up. Add a spare.

      - alert: BackstayFrequentFaults
        # It counts recoveries, since one cause can give a fault on every rank.
        expr: sum by (job_name) (changes(backstay_recovery_seconds_total[1h])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} has recovered {{ $value }} times in an hour"
          description: "`backstay report` names the hosts that fail most."

      - alert: BackstayWorkAtRisk
        expr: |
          max by (job_name, fault) (backstay_at_risk_seconds{fault="node_lost"}) > 1800
          or max by (job_name, fault) (backstay_at_risk_seconds{fault="all_lost"}) > 7200
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.fault }} would cost {{ $labels.job_name }} {{ $value | humanizeDuration }}
          description: A tier is failing or can't keep up. See the warnings in the event log.

      - alert: BackstaySlowRank
        expr: sum by (job_name) (increase(backstay_faults_total{kind="rank_slow"}[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.job_name }} has a rank that holds the others back"
          description: "`backstay report` names it."
