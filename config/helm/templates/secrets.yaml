{{- if not (or .Values.secrets.files.existing (get .Values.secrets.files.values "admin-token")) }}
{{- fail "the API needs a token: set secrets.files.values.admin-token, or name a Secret with that key in secrets.files.existing" }}
{{- end }}
{{- range $kind, $secret := .Values.secrets }}
{{- if not $secret.existing }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "funneld.name" $ }}-{{ $kind }}
  labels: {{- include "funneld.labels" $ | nindent 4 }}
data:
  {{- range $key, $value := $secret.values }}
  {{ $key | quote }}: {{ toString $value | b64enc | quote }}
  {{- end }}
{{- end }}
{{- end }}
