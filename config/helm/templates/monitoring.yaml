{{- $name := include "funneld.name" . }}
{{- $labels := merge (include "funneld.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "funneld.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: 15s
      relabelings:
        - {targetLabel: job, replacement: {{ .Release.Namespace }}/{{ $name }}}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml"
    | replace `job="funneld"` (printf `job="%s/%s"` .Release.Namespace $name)
    | replace "docs/runbook.md" .Values.monitoring.runbookUrl
    | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels:
    {{- toYaml $labels | nindent 4 }}
    grafana_dashboard: "1"
data:
  funneld.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
