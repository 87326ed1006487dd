apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "funneld.name" . }}
  labels: {{- include "funneld.labels" . | nindent 4 }}
data:
  funneld.toml: {{ include "funneld.config" . | quote }}
  funnels.json: {{ toJson .Values.funnels | quote }}
