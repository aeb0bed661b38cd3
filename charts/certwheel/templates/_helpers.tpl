{{/* A cluster has one installation, so the objects have fixed names. */}}

{{- define "certwheel.selector" -}}
app.kubernetes.io/name: certwheel
app.kubernetes.io/component: controller
{{- end }}

{{- define "certwheel.labels" -}}
{{ include "certwheel.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "certwheel.metadata" -}}
name: certwheel
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "certwheel.labels" . | nindent 2 }}
{{- end }}

{{- define "certwheel.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}
