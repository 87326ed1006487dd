apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "funneld.name" . }}
  labels: {{- include "funneld.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "funneld.selector" . | nindent 6 }}
