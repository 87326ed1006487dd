{{/* Short enough for the suffixes that Kubernetes adds to a StatefulSet's name. */}}
{{- define "funneld.name" -}}
{{- contains "funneld" .Release.Name | ternary .Release.Name (printf "%s-funneld" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "funneld.selector" -}}
app.kubernetes.io/name: funneld
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "funneld.labels" -}}
{{ include "funneld.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "funneld.store" -}}
{{- $store := .Values.store -}}
{{- $onClaim := and .Values.storeClaim (regexMatch "^file:///mnt/store(/|$)" $store) -}}
{{- if not (or (regexMatch "^(s3|gs|az)://." $store) $onClaim) -}}
{{- fail "store must outlive the pods and be shared by them: give an s3://, gs:// or az:// URL, or file:///mnt/store with a ReadWriteMany claim in storeClaim" -}}
{{- end -}}
{{- $store -}}
{{- end }}

{{- define "funneld.memoryBudget" -}}
{{- $limit := dig "limits" "memory" "" .Values.resources | toString -}}
{{- if not (regexMatch "^[0-9.]+[MG]i?$" $limit) -}}
{{- fail "resources.limits.memory must be set, in Mi, Gi, M or G: the memory budget is derived from it" -}}
{{- end -}}
{{- $unit := get (dict "Mi" 1048576 "Gi" 1073741824 "M" 1000000 "G" 1000000000) (regexFind "[MG]i?" $limit) -}}
{{- divf (mulf (regexFind "^[0-9.]+" $limit) $unit .Values.memoryBudgetPercent) 100 1048576 | int }}MiB
{{- end }}

{{- define "funneld.config" -}}
{{ .Values.config }}
[[api.tokens]]
role = "admin"
token_file = "/etc/funneld/secrets/admin-token"
{{- end }}
