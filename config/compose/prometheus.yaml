global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: funneld
    static_configs:
      - targets: ["funneld:9090"]
