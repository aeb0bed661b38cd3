{{- if .Values.defaultAuthority.create }}
apiVersion: certwheel.dev/v1alpha1
kind: Authority
metadata:
  name: default
  labels: {{- include "certwheel.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec: {{- toYaml .Values.defaultAuthority.spec | nindent 2 }}
{{- end }}
