apiVersion: v1
kind: Service
metadata:
  name: {{ include "funneld.name" . }}
  labels: {{- include "funneld.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "funneld.selector" . | nindent 4 }}
  ports:
    - name: api
      port: {{ .Values.service.port }}
      targetPort: api
---
# Gives each pod the name by which its peers ask it, and is where Prometheus finds the pods.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "funneld.name" . }}-peers
  labels: {{- include "funneld.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "funneld.selector" . | nindent 4 }}
  ports:
    - name: peers
      port: 8080
    - name: metrics
      port: 9090
