{{- /*
An empty map means the same as none. It is left out, because a server-side apply turns one into
null where the last release had fields in it, and the upgrade then fails.
*/}}
{{- define "certwheel.withoutEmptyMaps" -}}
{{- $kept := dict }}
{{- range $key, $value := . }}
{{- if kindIs "map" $value }}
{{- with include "certwheel.withoutEmptyMaps" $value | fromJson }}{{ $_ := set $kept $key . }}{{ end }}
{{- else if not (kindIs "invalid" $value) }}
{{- $_ := set $kept $key $value }}
{{- end }}
{{- end }}
{{- toJson $kept }}
{{- end }}

{{- if (.Values.defaultAuthority).create }}
apiVersion: certwheel.dev/v1alpha1
kind: Authority
metadata:
  name: default
  labels: {{- include "certwheel.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
{{- $spec := include "certwheel.withoutEmptyMaps" (.Values.defaultAuthority.spec | default dict) | fromJson }}
{{- /* With no spec at all, Helm 3 would take away what was set by hand too. So a default is spelled out. */}}
{{- $_ := set $spec "source" ($spec.source | default (dict "ca" (dict "bridge" true))) }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
