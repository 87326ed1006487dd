image:
  # Build it from the Dockerfile, and push it where your cluster can pull it. Required.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Pods beyond the first topic's number of partitions only answer queries.
replicas: 3

kafka:
  # Both required. `topic` is a name, or a list of names whose first never changes.
  brokers: ""
  topic: ""
  # The StatefulSet's name if empty.
  group: ""

# The s3://, gs:// or az:// URL that all pods share; or file:///mnt/store, with a ReadWriteMany claim named in
# `storeClaim`. Required: a pod's own volume is only a cache.
store: ""
storeClaim: ""

# Definitions, as in a funnels file. Edits reach running pods; more funnels can be made through the API.
funnels: []

# The rest of funneld.toml. The chart sets addresses, folders, the memory budget and the admin token.
config: ""

# Each is given as `values`, or as the name of an `existing` Secret.
secrets:
  # Files in /etc/funneld/secrets. `admin-token` is required; add other tokens and certificates as needed.
  files:
    existing: ""
    values: {}
  # Environment variables, such as FUNNELD_REDIS, FUNNELD_KAFKA_X_SASL_PASSWORD or AWS_SECRET_ACCESS_KEY.
  env:
    existing: ""
    values: {}

resources:
  requests:
    cpu: "1"
  limits:
    memory: 4Gi

# The share of the memory limit that becomes the memory budget. The live path takes up to 1.5 times that, and batch
# jobs the rest.
memoryBudgetPercent: 40

volume:
  size: 20Gi
  # The cluster's default if empty. Choose SSDs.
  storageClass: ""

service:
  type: ClusterIP
  port: 8080

serviceAccount:
  # For example the role that gives access to the store.
  annotations: {}

# For example `azure.workload.identity/use: "true"` on AKS.
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

# The first two need the Prometheus Operator, the third Grafana's sidecar.
monitoring:
  serviceMonitor: false
  rules: false
  dashboard: false
  # The labels by which your Prometheus selects monitors and rules.
  labels: {}
  # Where alerts link to.
  runbookUrl: docs/runbook.md
