{{- if (.Values.serviceMonitor).enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: certwheel
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "certwheel.labels" . | fromYaml) (.Values.serviceMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "certwheel.selector" . | nindent 6 }}
  # honorLabels keeps each certificate's own namespace.
  endpoints: [{port: metrics, honorLabels: true}]
{{- end }}
{{- if (.Values.alertRules).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: certwheel
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "certwheel.labels" . | fromYaml) (.Values.alertRules.labels | default dict) | toYaml | nindent 4 }}
{{- /* Each link is a quoted string, of which this replaces the start. */}}
{{- $link := printf "%s#" (.Values.alertRules.runbookBase | default "docs/reference/alerts.md") | quote | trimSuffix `"` }}
spec: {{- .Files.Get "alerts.yaml" | replace `"docs/reference/alerts.md#` $link | nindent 2 }}
{{- end }}
{{- /* After `helm upgrade --reuse-values`, a value that the last release lacked is nil. */}}
{{- if (.Values.dashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: certwheel-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "certwheel.labels" . | fromYaml) (.Values.dashboard.labels | default dict) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  certwheel.json: | {{- .Files.Get "dashboard.json" | nindent 4 }}
{{- end }}
