apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "funneld.name" . }}
  labels: {{- include "funneld.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.serviceAccount.annotations | nindent 4 }}
automountServiceAccountToken: false
