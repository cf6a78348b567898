# For a job that runs with --metrics-port 0.0.0.0:9400. List every node and spare: only the
# coordinator's is up, and any of them may take its place.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: backstay
    static_configs:
      - targets: ["node-0:9400", "node-1:9400"]
