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

{{/* Helm reads a number in a values file as a float, and would print a dated tag as 2.0261227e+07. */}}
{{- define "certwheel.image" -}}
{{- $image := .Values.image | default dict }}
{{- $tag := $image.tag | default .Chart.AppVersion }}
{{- if kindIs "float64" $tag }}{{ $tag = int64 $tag }}{{ end }}
{{- $image.repository | default "certwheel" }}:{{ $tag }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* follow, replace, or nothing. YAML takes a bare off for false. */}}
{{- define "certwheel.certManagerMode" -}}
{{- $mode := toString (.Values.certManager).mode }}
{{- if has $mode (list "follow" "replace") }}{{ $mode }}{{ end }}
{{- end }}

{{/* Not empty if the controller keeps the Secrets of Ingresses and Gateways. */}}
{{- define "certwheel.hasRoutes" -}}
{{- if or (.Values.ingress).enabled (.Values.ingress).controllers (eq (include "certwheel.certManagerMode" .) "replace") }}true{{ end }}
{{- end }}

{{/* The file of --notify-config. The Deployment mounts the urlSecret of entry N as url-N. */}}
{{- define "certwheel.notifyConfig" -}}
{{- $notifiers := list }}
{{- range $index, $entry := .Values.notify }}
{{- $http := omit $entry.http "urlSecret" }}
{{- if $entry.http.urlSecret }}
{{- $_ := set $http "urlFile" (printf "/etc/certwheel/url-%d" $index) }}
{{- end }}
{{- $notifiers = append $notifiers (dict "http" $http) }}
{{- end }}
{{- dict "version" 1 "notify" $notifiers | toYaml }}
{{ end }}
