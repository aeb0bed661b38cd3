{{- if .Values.notify }}
# A Secret, since a webhook's URL is often its credential.
apiVersion: v1
kind: Secret
metadata:
  name: certwheel-notify
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "certwheel.labels" . | nindent 4 }}
data:
  notify.yaml: {{ include "certwheel.notifyConfig" . | b64enc | quote }}
{{- end }}
