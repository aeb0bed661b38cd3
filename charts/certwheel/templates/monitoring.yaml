{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: certwheel
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "certwheel.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "certwheel.selector" . | nindent 6 }}
  # honorLabels keeps each certificate's own namespace.
  endpoints: [{port: metrics, honorLabels: true}]
{{- end }}
{{- if .Values.alertRules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: certwheel
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "certwheel.labels" . | fromYaml) .Values.alertRules.labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
